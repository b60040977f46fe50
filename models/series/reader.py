"""From rows as users hold them to readings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.series.clock import Clock
from flowgauge.models.series.windows import CODE, TIME, Readings
from flowgauge.models.table.cells import CellError, as_text, distinct_cells, to_arrow
from flowgauge.models.table.containers import (
    Frame,
    columns_of,
    labels_of,
    names_by_position,
    with_names,
)
from flowgauge.models.table.names import find_names
from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.models.table.reading.nested import Cells
from flowgauge.models.table.reading.notation import Settle, as_saved
from flowgauge.models.table.row_reader import Place, in_table
from flowgauge.models.table.schema import TableSchema

WITH_TIME = ", its time included"


class SeriesReader:
    """`series` is the column that names each row's series. `known` lists those with a code of their own."""

    def __init__(self, table: TableSchema, clock: Clock, series: str | None, known: list[str]) -> None:
        self.table, self.clock, self.series = table, clock, series
        self.indexing = [clock.name] if series is None else [clock.name, series]
        needed = {*self.indexing, *table.names}
        self.names = [name for name in table.source_names if name in needed]
        self._codes = {name: code for code, name in enumerate(known, 1)}

    def from_json(self, inputs: list[Any], rows_before: int = 0) -> Readings:
        def place(row: int) -> str:
            return f"row {rows_before + row + 1} (inputs[{rows_before + row}])"

        try:
            indexing = [[row[name] for row in inputs] for name in self.indexing]
        except (KeyError, TypeError):
            inputs = [self.as_record(row, place(index)) for index, row in enumerate(inputs)]
            indexing = [[row[name] for row in inputs] for name in self.indexing]
        if not inputs:
            return Readings(np.empty((0, self.table.width + 2)), self.series and np.empty(0, object))  # type: ignore[arg-type]
        return self.combine(self.table.from_json(inputs, False, rows_before), indexing, as_saved, place)

    def as_record(self, row: object, where: str) -> dict[str, Any]:
        """A JSON row under the model's own spelling of its names."""
        if isinstance(row, list):
            names = names_by_position(len(row), self.names, self.table.source_names, where, WITH_TIME)
            return dict(zip(names, row, strict=True))
        if not isinstance(row, dict):
            raise InputError(f"{where} is not a list of cells or an object of named cells")
        try:
            positions = find_names(self.indexing, list(row), self.table.source_names)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        others = {label: row[label] for at, label in enumerate(row) if at not in positions}
        return dict(zip(self.indexing, map(list(row.values()).__getitem__, positions), strict=True)) | others

    def as_frame(self, data: Any) -> Frame:
        return with_index(with_names(data, self.names, self.table.source_names, WITH_TIME), self.indexing)

    def from_frame(self, data: Any, rows_before: int = 0, evidence: Evidence | None = None) -> Readings:
        if not len(data):
            return self.from_json([])
        frame, place = self.as_frame(data), in_table(rows_before)
        indexing, settle = self.indexing_of(frame, evidence)
        return self.combine(self.table.reader.from_frame(frame, place, evidence), indexing, settle, place)

    def indexing_of(self, frame: Frame, evidence: Evidence | None = None) -> tuple[list[Any], Settle]:
        """The raw cells of the time and of the series, and what settles doubts about the times."""
        positions = find_names(self.indexing, labels_of(frame), self.table.source_names)
        columns = columns_of(frame)
        settle = (evidence or Evidence(lambda: [frame])).for_column(positions[0])
        return [to_arrow(columns[position]) for position in positions], settle

    def combine(self, cells: np.ndarray, indexing: list[Any], settle: Settle, place: Place) -> Readings:
        """`indexing` holds the raw cells of the time column, and of the series column if there is one."""
        values = np.zeros((len(cells), cells.shape[1] + 2))
        values[:, :TIME] = cells
        values[:, TIME] = _naming(self.clock.name, place, lambda: self.clock.read(indexing[0], settle))
        if self.series is None:
            return Readings(values, None)
        names, places = _naming(self.series, place, lambda: _series_names(indexing[1]))
        values[:, CODE] = np.array([self._codes.get(name, 0) for name in names])[places]
        return Readings(values, np.array(names, object)[places])


def with_index(frame: Frame, names: list[str]) -> Frame:
    """pandas users often keep the time, or the series and the time, in the index."""
    if not isinstance(frame, pd.DataFrame):
        return frame
    levels = [name for name in frame.index.names if name in names and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _series_names(cells: Cells) -> tuple[list[Any], Any]:
    """Names, and each row's place among them."""
    if not isinstance(cells, list):
        distinct, places = distinct_cells(cells)
    elif cells.count(cells[0]) == len(cells):
        distinct, places = cells[:1], np.zeros(len(cells), np.int64)
    else:
        distinct, places = cells, np.arange(len(cells))
    names = [None if isinstance(cell, list | dict) else as_text(cell) for cell in distinct]
    if None in names and (unnamed := np.array([name is None for name in names])[places]).any():
        row = int(unnamed.argmax())
        raise CellError(row, distinct[places[row]], "does not name a series, which every row must")
    return names, places


def _naming(column: str, place: Place, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except CellError as error:
        raise InputError(f"{place(error.index)}, column {column!r}: {error}") from None
