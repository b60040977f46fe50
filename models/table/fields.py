"""A field is one value of a row as the user writes it. It gives one or more of the model's columns."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.table.cells import (
    PLACEHOLDERS,
    CellError,
    as_text,
    distinct_cells,
    filled_text,
    fold,
    is_text,
    to_arrow,
)
from flowgauge.models.table.column import DATE_KINDS, OTHER, WEEKDAYS, Column, day_text
from flowgauge.models.table.reading.nested import Cells
from flowgauge.models.table.reading.notation import Settle, as_saved
from flowgauge.models.table.reading.numbers import read_numbers
from flowgauge.models.table.reading.times import MINUTES_A_DAY, Moments, read_moments, year_first
from flowgauge.models.table.reading.usual import UNUSUAL, usual_moments, usual_numbers

TRUTH_WORDS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}
SECONDS_A_DAY = 86_400
FIRST_MONDAY = 4  # days after 1970-01-01
_EPOCH, _MINUTE = datetime(1970, 1, 1), timedelta(minutes=1)

Earlier = dict[str, Any]  # what the timestamps before it in the row have left for a field, by their names


class Field(ABC):
    """Its `columns` lie side by side in the model's rows, at `indices`. The first has its name."""

    def __init__(self, columns: list[Column], indices: list[int]) -> None:
        self.columns, self.indices = columns, indices
        self.column, self.name, self.notation = columns[0], columns[0].name, columns[0].notation

    @abstractmethod
    def read(self, cells: Cells, settle: Settle, earlier: Earlier) -> list[Any]:
        """The numbers of each of its columns. Raises CellError."""

    @abstractmethod
    def write(self, values: np.ndarray, earlier: Earlier) -> list[Any]:
        """The cells as Python objects, from a matrix of its columns. A gap is None."""

    def to_series(self, values: np.ndarray, earlier: Earlier) -> pd.Series:
        cells = self.write(values, earlier)
        types = set(map(type, cells))
        if str in types:  # perhaps "(other)" among whole numbers
            return pd.Series([cell if cell is None else str(cell) for cell in cells])
        return pd.Series(pd.array(cells) if None in cells else cells)

    def for_json(self, cells: pa.Array, settle: Settle) -> list[Any]:
        """The same values in a form that means the same without the rest of their table."""
        return cells.to_pylist()

    def show(self, column: Column, value: float) -> Any:
        """One of its columns' values, for a person to read."""
        return self.write(np.array([[value]]), {})[0]


class NumberField(Field):
    def read(self, cells: Cells, settle: Settle, earlier: Earlier) -> list[Any]:
        if isinstance(cells, list):
            with suppress(*UNUSUAL):
                return [usual_numbers(cells, self.notation, settle)]
        cells = to_arrow(cells)
        try:
            return [read_numbers(cells, self.notation, settle)]
        except CellError:
            if not self.column.always_empty:
                raise
            return [np.where(filled_text(cells).is_valid(), 0.0, np.nan)]  # any value at all is a novelty

    def read_json(self, cells: list[Any], takes_text: bool) -> Any:
        """JSON has real numbers, so it may spell one as text only where the training data had to."""
        if set(map(type, cells)) <= {float, type(None)}:
            return cells
        notation = self.notation
        takes_text |= notation.unit != "" or notation.decimal_mark == "," or self.column.always_empty
        for index, cell in enumerate(cells):
            if isinstance(cell, list | dict):
                raise CellError(index, cell, "is not a single value")
            if isinstance(cell, bool | str) and not takes_text and as_text(cell) is not None:
                raise CellError(index, cell, "is not a number")
        return self.read(cells, as_saved, {})[0]

    def write(self, values: np.ndarray, earlier: Earlier) -> list[Any]:
        gaps, numbers = np.isnan(values[:, 0]), values[:, 0]
        if self._are_whole(numbers):
            numbers = np.where(gaps, 0, numbers).astype(np.int64)
        return _with_gaps(numbers, gaps)

    def to_series(self, values: np.ndarray, earlier: Earlier) -> pd.Series:
        whole = "Int64" if np.isnan(values).any() else "int64"
        return pd.Series(values[:, 0]).astype(whole if self._are_whole(values) else float)

    def _are_whole(self, numbers: np.ndarray) -> bool:
        if self.column.decimals != 0:
            return False
        return bool((((numbers == np.round(numbers)) & (np.abs(numbers) < 2**63)) | np.isnan(numbers)).all())

    def for_json(self, cells: pa.Array, settle: Settle) -> list[Any]:
        is_plain = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        return (cells if is_plain else read_numbers(cells, self.notation, settle)).tolist()


class CategoryField(Field):
    def __init__(self, columns: list[Column], indices: list[int]) -> None:
        super().__init__(columns, indices)
        self._codes = {name: float(code) for code, name in enumerate(self.column.categories)}
        self._other_spellings = {}
        for name, code in reversed(self._codes.items()):
            with suppress(ValueError):  # a program that took 02134 or 2.50 for a number sends 2134 or 2.5
                self._other_spellings[as_text(int(name) if name.isdecimal() else float(name))] = code
        self._other_spellings |= {fold(name): code for name, code in reversed(self._codes.items())}
        self._takes_lists = any(name.startswith(("[", "{")) for name in self._codes) or not self._codes
        whole = self.column.decimals == 0
        self._labels = np.array([int(x) if whole and x != OTHER else x for x in self.column.labels()], object)

    def read(self, cells: Cells, settle: Settle, earlier: Earlier) -> list[Any]:
        if isinstance(cells, list):
            try:
                return [list(map(self._codes.__getitem__, cells))]
            except (KeyError, TypeError):
                return [[self._code(cell, index) for index, cell in enumerate(cells)]]
        distinct, places = distinct_cells(cells)
        try:
            return [np.array([self._code(cell, index) for index, cell in enumerate(distinct)])[places]]
        except CellError as error:
            error.index = int(np.argmax(places == error.index))
            raise

    def _code(self, cell: Any, index: int) -> float:
        if not self._takes_lists and isinstance(cell, list | dict):
            raise CellError(index, cell, "is not a single value")
        if (text := as_text(cell)) is None:
            return math.nan
        code = self._codes.get(cell if type(cell) is str and cell in self._codes else text)
        return self._other_spellings.get(fold(text), float(len(self._codes))) if code is None else code

    def write(self, values: np.ndarray, earlier: Earlier) -> list[Any]:
        codes = np.nan_to_num(values[:, 0]).astype(np.int64).clip(0, len(self._labels) - 1)
        return _with_gaps(self._labels[codes], np.isnan(values[:, 0]))


class BooleanField(CategoryField):
    def __init__(self, columns: list[Column], indices: list[int]) -> None:
        super().__init__(columns, indices)
        self._codes, self._labels = {True: 1.0, False: 0.0}, np.array([False, True], object)  # type: ignore[dict-item]

    def _code(self, cell: Any, index: int) -> float:
        if (text := (as_text(cell) or "").casefold()) in PLACEHOLDERS:
            return math.nan
        if text not in TRUTH_WORDS:
            raise CellError(index, cell, "is not true or false")
        return TRUTH_WORDS[text]


class TimeField(Field):
    """Hours, weekdays and the time since another timestamp come round again, so later rows stay normal."""

    def read(self, cells: Cells, settle: Settle, earlier: Earlier) -> list[Any]:
        moments = self._read_few(cells, settle) if isinstance(cells, list) else None
        earlier[self.name] = moments = moments or read_moments(to_arrow(cells), self.notation, settle)
        if self.column.since:
            parts = [time_between(earlier[self.column.since], moments, self.notation.has_time)]
        else:
            parts = [date_feature(column, moments.days) for column in self.columns]
        return [[part] for part in parts] if type(parts[0]) is float else parts

    def _read_few(self, cells: list[Any], settle: Settle) -> Moments | None:
        """The fast path, where calls to Arrow would cost more than the few rows do."""
        days, offsets = [], []
        try:
            for moment in usual_moments(cells, self.notation, settle):
                if (shift := moment.utcoffset()) is not None:
                    if self.notation.zone and shift / _MINUTE not in self.notation.offsets:
                        moment = moment.astimezone(self._zone)
                    shift, moment = moment.utcoffset(), moment.replace(tzinfo=None)
                days.append((moment - _EPOCH).total_seconds() / SECONDS_A_DAY)
                offsets.append(math.nan if shift is None else shift / _MINUTE)
        except UNUSUAL:
            return None
        return Moments(days[0], offsets[0]) if len(days) == 1 else Moments(np.array(days), np.array(offsets))

    @cached_property
    def _zone(self) -> Any:
        return pd.Timestamp(0, tz=self.notation.zone).tzinfo

    def write(self, values: np.ndarray, earlier: Earlier) -> list[Any]:
        """The model knows no dates, so moments are placed in the last week of the training rows."""
        first, parts = self.column, dict(zip((column.kind for column in self.columns), values.T, strict=True))
        if first.since:
            start, gap = earlier[first.since], values[:, 0]
            days = start + gap / SECONDS_A_DAY if self.notation.has_time else np.floor(start) + gap
        else:
            weeks_back = (first.anchor - first.earliest) // 7 + 2
            days = parts.get("date", first.anchor) + parts.get("time_of_day", 0) / 24
            days = days + parts.get("weekday", 0) - 7 * weeks_back * parts.get("long_ago", 0)
        earlier[self.name] = days
        seconds = np.round(np.nan_to_num(days).clip(-719_162, 2_932_896) * SECONDS_A_DAY)  # years 1 to 9999
        text = np.datetime_as_string(seconds.astype("datetime64[s]"), "s" if self.notation.has_time else "D")
        if not self.notation.has_date:
            text = np.array([moment[11:] for moment in text.tolist()])
        return _with_gaps(text, np.isnan(days))

    def to_series(self, values: np.ndarray, earlier: Earlier) -> pd.Series:
        dtype = "datetime64[s]" if self.notation.has_date else None
        return pd.Series(self.write(values, earlier), dtype=dtype)

    def for_json(self, cells: pa.Array, settle: Settle) -> list[Any]:
        cells = year_first(filled_text(cells), self.notation, settle) if is_text(cells) else cells
        return cells.to_pylist()

    def show(self, column: Column, value: float) -> Any:
        if math.isnan(value) or column.since:
            return None if math.isnan(value) else value
        if column.kind == "long_ago":
            return f"{'before' if value else 'after'} {day_text(column.earliest)}"
        if len(self.columns) == 1:
            return super().show(column, value)
        if column.kind == "weekday":
            return WEEKDAYS[int(value)]
        return str(timedelta(seconds=round(value * 3600))).zfill(8)


def _with_gaps(cells: np.ndarray, gaps: np.ndarray) -> list[Any]:
    return np.where(gaps, np.array(None), cells).tolist()


def date_feature(column: Column, days: Any) -> Any:
    """What one column sees of moments, which are an array or a single float."""
    if column.kind == "time_of_day":
        return _rounded(days * SECONDS_A_DAY) % SECONDS_A_DAY / 3600
    if column.kind == "weekday":
        return (days - FIRST_MONDAY) // 1 % 7
    return (days < column.earliest) + 0 * days if column.kind == "long_ago" else days


def time_between(start: Moments, end: Moments, in_seconds: bool) -> Any:
    """In seconds, or else in calendar days."""
    if not in_seconds:
        return end.days // 1 - start.days // 1
    clock_change = (end.offsets - start.offsets) / MINUTES_A_DAY
    if type(clock_change) is not float or math.isnan(clock_change):  # unknown without both offsets
        clock_change = 0.0 if type(clock_change) is float else np.nan_to_num(clock_change)
    return _rounded((end.days - start.days - clock_change) * (SECONDS_A_DAY * 1000)) / 1000


def _rounded(numbers: Any) -> Any:
    return float(round(numbers)) if type(numbers) is float else np.rint(numbers)


def fields_of(columns: list[Column]) -> list[Field]:
    groups: dict[str, list[int]] = {}
    for index, column in enumerate(columns):
        groups.setdefault(column.field, []).append(index)
    by_kind = {"number": NumberField, "category": CategoryField, "boolean": BooleanField}
    fields = []
    for indices in groups.values():
        own = [columns[index] for index in indices]
        kind: Any = TimeField if own[0].since or own[0].kind in DATE_KINDS else by_kind[own[0].kind]
        fields.append(kind(own, indices))
    return fields
