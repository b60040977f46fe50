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
ID_ENDINGS = ("id", "idx", "key", "no", "nr", "num", "number", "rownames")  # of words run together
CALENDAR_WORDS = {"day", "week", "month", "quarter", "year"}
RUN_WORDS = {"time", "t", "batch", "session", "run", "lot", "step", *CALENDAR_WORDS}
UNIT_WORDS = {"s", "sec", "seconds", "ms", "us", "ns", "utc", "unix"}
# The outer 5% of a counter's values cover about 5% of its range. Of 1,000 normal values they cover 24%.
THIN_TAIL = 0.15
ROWS_PER_ID = 8  # with more, a numbered store or product is known well enough to be modelled
IDENTIFIER = "an identifier: every row has its own whole number"
EPOCH = "a timestamp in seconds since 1970"
SERIAL_DATE = "a date as a spreadsheet's serial number"
CLOCK = "a time: it runs one way through the file"
DATE_PART = "a part of the date: no value comes back later in the file"
TIMES = (EPOCH, SERIAL_DATE, CLOCK, DATE_PART)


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
    if _nouns(words) & CALENDAR_WORDS and passes(values) and len(pd.unique(values)) < len(values) / 4:
        return DATE_PART
    if column.kind == "number":
        return _reason_for_numbers(values, words)
    if not column.path and is_free_text(column.categories, len(values)):
        return f"{FREE_TEXT}; --type {shlex.quote(f'{column.name}=text')} models it"
    if len(column.categories) > 0.9 * len(values):
        return "an identifier: nearly every value is different"
    is_run = len(column.categories) > ROWS_TO_JUDGE and set(words) & (ID_WORDS | MOMENT_WORDS | RUN_WORDS)
    return "a label that passes: no value comes back later in the file" if is_run and passes(values) else None


def passes(values: np.ndarray) -> bool:
    """Whether no value comes back once another has followed it."""
    return np.count_nonzero(values[1:] != values[:-1]) + 1 == len(pd.unique(values))


def has_thin_tail(values: np.ndarray) -> bool:
    """As a measurement has, even if the file is sorted by it."""
    distinct, (low, lower, upper, high) = len(pd.unique(values)), np.quantile(values, [0, 0.05, 0.95, 1])
    return bool(distinct > 10 and max(lower - low, high - upper) > (THIN_TAIL + 1 / distinct) * (high - low))


def _nouns(words: list[str]) -> set[str]:
    """The last word says what a column holds: `row_count` is a count, and `run_id` an identifier."""
    return {*[word for word in words if word not in UNIT_WORDS][-1:], *{"id"}.intersection(words)}


@np.errstate(over="ignore", invalid="ignore")  # numbers too large to subtract are refused later, by name
def _reason_for_numbers(values: np.ndarray, words: list[str]) -> str | None:
    nouns, whole = _nouns(words), bool((values == np.round(values)).all())
    if not (whole or nouns & (MOMENT_WORDS | RUN_WORDS)) or (distinct := len(pd.unique(values))) < 3:
        return None
    count, low, high = len(values), values.min(), values.max()
    unique = distinct >= 0.99 * count
    is_epoch = any(low >= 6e8 * unit and high <= 4.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    if is_epoch and nouns & MOMENT_WORDS:
        return EPOCH
    if "date" in nouns and low > 36_000 and high < 60_000:  # the years 1998 to 2064
        return SERIAL_DATE
    if whole and "id" in nouns and distinct > max(ROWS_TO_JUDGE, count / ROWS_PER_ID):
        return IDENTIFIER if unique else "an identifier: few rows share a value"
    if has_thin_tail(values):
        return None

    ordered = (np.diff(values) >= 0).all() or (np.diff(values) <= 0).all()
    if ordered and (nouns & (MOMENT_WORDS | CALENDAR_WORDS | {"time", "t"}) or (unique and is_epoch)):
        return CLOCK
    has_ending = distinct > ROWS_TO_JUDGE and any(noun.endswith(ID_ENDINGS) for noun in nouns)
    is_named = has_ending or bool(nouns & ID_WORDS)
    # Measurements would tie about count^2 / 2 / range times.
    is_dense = high - low < max(1.1 * count, count**2 / 2 / (10 + 5 * (count - distinct)))
    if whole and unique and (is_named or is_dense):
        return IDENTIFIER
    if ordered and (is_named or nouns & RUN_WORDS):
        return "a counter: it runs one way through the file"
    return EPOCH if is_epoch and high < 1.2 * low and words[-1:] == ["time"] else None
