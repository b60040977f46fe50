"""Find the columns in which later rows would all look new. A name can only confirm what the values show."""

import re
import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from flowgauge.models.table.column import Column
from flowgauge.models.text.sources import usual_word_count

ROWS_TO_JUDGE = 20  # with fewer, every column looks like an identifier
FREE_TEXT = "free text"
ID_WORDS = {
    "id",
    "uid",
    "uuid",
    "guid",
    "key",
    "index",
    "idx",
    "row",
    "seq",
    "serial",
    "no",
    "nr",
    "number",
    "unnamed",
}
MOMENT_WORDS = {"timestamp", "ts", "date", "datetime", "epoch", "created", "updated", "at"}
RUN_WORDS = {"time", "t", "batch", "session", "run", "lot", "step", "day", "week", "month", "year"}
UNIT_WORDS = {"s", "sec", "seconds", "ms", "us", "ns", "utc", "unix"}
# The outer 5% of a counter's values cover about 5% of its range. Of 1,000 normal values they cover 24%.
THIN_TAIL = 0.15


def name_words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_free_text(distinct: Sequence[str], rows: int) -> bool:
    """Whether values that came from so many rows are phrases that all differ, or sentences that often do."""
    words = usual_word_count(distinct)
    are_many = len(distinct) > max(0.25 * rows, 5 * ROWS_TO_JUDGE)
    return (words >= 2 and len(distinct) > 0.9 * rows) or (words >= 4 and are_many)


def reason_to_ignore(column: Column, values: np.ndarray) -> str | None:
    values, words = values[np.isfinite(values)], name_words(column.name)
    if column.since or column.kind not in ("number", "category") or len(values) < ROWS_TO_JUDGE:
        return None
    if column.kind == "number":
        return _reason_for_numbers(values, words)
    if not column.path and is_free_text(column.categories, len(values)):
        return f"{FREE_TEXT}; --type {shlex.quote(f'{column.name}=text')} models it"
    if len(column.categories) > 0.9 * len(values):
        return "an identifier: nearly every value is different"
    passes = np.count_nonzero(np.diff(values)) + 1 == len(column.categories) > ROWS_TO_JUDGE
    if passes and set(words) & (ID_WORDS | MOMENT_WORDS | RUN_WORDS):
        return "a label that passes: no value comes back later in the file"
    return None


@np.errstate(over="ignore", invalid="ignore")  # numbers too large to subtract are refused later, by name
def _reason_for_numbers(values: np.ndarray, words: list[str]) -> str | None:
    # The last word says what a column holds: `row_count` is a count, and `run_id` an identifier.
    nouns = {*[word for word in words if word not in UNIT_WORDS][-1:], *{"id"}.intersection(words)}
    whole = bool((values == np.round(values)).all())
    if not (whole or nouns & (MOMENT_WORDS | RUN_WORDS)) or (distinct := len(pd.unique(values))) < 3:
        return None
    unique = distinct >= 0.99 * len(values)
    low, lower, upper, high = np.quantile(values, [0, 0.05, 0.95, 1])
    if whole and unique and high - low < 1.1 * len(values):
        return "an identifier: every row has its own whole number"
    is_epoch = any(low >= 6e8 * unit and high <= 4.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    if is_epoch and nouns & MOMENT_WORDS:
        return "a timestamp in seconds since 1970"
    if "date" in nouns and low > 36_000 and high < 60_000:  # the years 1998 to 2064
        return "a date as a spreadsheet's serial number"
    if distinct > 10 and max(lower - low, high - upper) > (THIN_TAIL + 1 / distinct) * (high - low):
        return None  # a measurement, even if the file is sorted by it
    if whole and unique and nouns & ID_WORDS:
        return "an identifier: every row has its own whole number"
    ordered = (np.diff(values) >= 0).all() or (np.diff(values) <= 0).all()
    if ordered and (nouns & (ID_WORDS | MOMENT_WORDS | RUN_WORDS) or (unique and is_epoch)):
        return "a counter or timestamp: it runs one way through the file"
    if is_epoch and high < 1.2 * low and words[-1:] == ["time"]:
        return "a timestamp in seconds since 1970"
    return None
