"""Decide what each column of a table is, and which ones say nothing about being normal."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import (
    TRUTH_WORDS,
    CellFormat,
    as_text,
    date_feature,
    days_of,
    fold,
)
from flowgauge.models.table.column import DATE_KINDS, Column
from flowgauge.models.table.names import find_names
from flowgauge.models.table.schema import TableSchema, is_unnamed, read_series
from flowgauge.training.options import Options

MAX_COLUMNS = 10_000
ROWS_TO_JUDGE = 20  # with fewer, every column looks like an identifier
ID_WORDS = {"id", "uid", "uuid", "guid", "key", "index", "idx", "row", "seq", "serial", "no", "nr", "unnamed"}
TIME_WORDS = {"time", "timestamp", "ts", "t", "date", "datetime", "epoch", "day", "created", "updated", "at"}
RUN_WORDS = {"batch", "session", "run", "lot", "step", "week", "month", "year"}


@dataclass
class Table:
    """All rows as numbers. The schema knows only kinds so far, and lists every category."""

    schema: TableSchema
    rows: np.ndarray
    ignored: dict[str, str]  # column -> why


def interpret(frame: pd.DataFrame, options: Options) -> Table:
    names = [str(label).strip() for label in frame.columns]
    if not 0 < len(names) <= MAX_COLUMNS:
        raise InputError(f"the table has {len(names)} columns, but must have from 1 to {MAX_COLUMNS}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"column {repeated[0]!r} is there more than once")

    def meant(given: Iterable[str]) -> list[str]:
        return [names[position] for position in find_names(map(str, given), names)]

    ignored, context = dict.fromkeys(meant(options.ignore), "as asked"), set(meant(options.context))
    types = dict(zip(meant(options.types), options.types.values(), strict=True))

    columns = []
    for position, name in enumerate(names):
        if name in ignored:
            continue
        series = frame.iloc[:, position]
        column = _describe(name, series, types.get(name))
        column.context = name in context
        if name not in types and not column.context and (reason := _reason_to_ignore(column, series)):
            ignored[name] = reason
        else:
            columns.append(column)
    if all(column.context for column in columns):
        reasons = "".join(f"; {name!r} is ignored ({reason})" for name, reason in list(ignored.items())[:3])
        raise InputError(f"no column is left to model{reasons}; --type COLUMN=number keeps one")
    named = not is_unnamed(frame)
    schema = TableSchema(columns, names, named)
    return Table(schema, schema.from_frame(frame.set_axis(names, axis=1) if named else frame), ignored)


def _describe(name: str, series: pd.Series, kind: str | None) -> Column:
    if series.dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {name!r} holds complex numbers")
    column = Column(name, kind or _kind_of(series))  # type: ignore[arg-type]
    if column.kind == "category":
        column.categories = _categories(series)
    elif column.kind in DATE_KINDS:
        days = _days(column, series)
        latest = days.max() if len(days) else 0.0
        column.anchor = float(np.floor(latest) - date_feature("weekday", latest))
        if kind is None:
            hours = np.unique(date_feature("time_of_day", days))
            column.kind = "time_of_day" if len(hours) > 2 else "weekday"
    return column


def _texts(series: pd.Series) -> Counter[str]:
    counts: Counter[str] = Counter()
    try:
        distinct = series.value_counts(sort=False)
    except TypeError:  # lists or dicts, which reading the cells will name
        return Counter(map(str, series))
    for value, count in distinct.items():
        if count and (text := as_text(value)) is not None:
            counts[text] += count
    return counts


def _categories(series: pd.Series) -> list[str]:
    """Sorted, with spellings that differ only in letter case merged into the commonest."""
    spellings: dict[str, str] = {}
    for text, _ in sorted(_texts(series).items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(fold(text), text)
    return [spellings[key] for key in sorted(spellings)]


def _kind_of(series: pd.Series) -> str:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "category"
    if kind := {"b": "boolean", "i": "number", "u": "number", "f": "number", "m": "number", "M": "date"}.get(
        series.dtype.kind
    ):
        return kind
    counts = _texts(series)
    if counts and all(text.casefold() in TRUTH_WORDS and not text.isdigit() for text in counts):
        return "boolean"
    if counts and all(re.match(r"\d{4}-\d\d-\d\d($|[T ]\d\d)", text) for text in counts):
        return "date"
    texts = pd.Series(list(counts), dtype=str)
    numeric = pd.to_numeric(texts, errors="coerce").notna() & ~texts.str.match(r"0\d")
    # A few words among many numbers are mistakes, which reading the cells will name.
    return "number" if numeric.all() or numeric.mean() >= 0.9 else "category"


def _days(column: Column, series: pd.Series) -> np.ndarray:
    if series.dtype.kind == "M":
        days = days_of(series)
    else:
        days = read_series(CellFormat(Column(column.name, "date")), series)
    return days[~np.isnan(days)]


def _reason_to_ignore(column: Column, series: pd.Series) -> str | None:
    """Why later rows would all look new in this column, if they would."""
    if column.kind in DATE_KINDS:
        days = _days(column, series)
        needed = 2 if column.kind == "time_of_day" else 21
        return None if len(days) and np.ptp(days) >= needed else "a timestamp over too short a span to repeat"
    if column.kind == "boolean" or series.count() < ROWS_TO_JUDGE:
        return None
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower()))
    if column.kind == "category":
        if len(column.categories) > 0.9 * series.count():
            return "an identifier or free text: nearly every value is different"
        codes = series.dropna().factorize()[0] if words & (ID_WORDS | TIME_WORDS | RUN_WORDS) else np.zeros(1)
        passing = codes.max() >= ROWS_TO_JUDGE and (np.diff(codes) >= 0).all()
        return "a label that passes: no value comes back later in the file" if passing else None
    values = read_series(CellFormat(column), series)
    return _reason_to_ignore_numbers(values[np.isfinite(values)], words)


def _reason_to_ignore_numbers(values: np.ndarray, words: set[str]) -> str | None:
    whole = bool((values == np.round(values)).all())
    if len(values) < ROWS_TO_JUDGE or not (whole or words & TIME_WORDS):
        return None
    steps = np.diff(values)
    distinct = len(pd.unique(values))
    ordered = (steps >= 0).all() or (steps <= 0).all()
    unique = distinct >= 0.99 * len(values)
    epoch = any(values.min() >= 6e8 * unit and values.max() <= 4.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    if whole and unique and (np.ptp(values) < 1.1 * len(values) or words & ID_WORDS):
        return "an identifier: every row has its own whole number"
    if distinct >= 3 and ordered and (words & (ID_WORDS | TIME_WORDS | RUN_WORDS) or (unique and epoch)):
        return "a counter or timestamp: it runs one way through the file"
    if distinct >= 3 and epoch and words & TIME_WORDS:
        return "a timestamp in seconds since 1970"
    return None
