"""From rows as users hold them to the model's float64 matrix."""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, starmap
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.array_passes import all_finite
from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import CellError, to_arrow
from flowgauge.models.table.column import Column
from flowgauge.models.table.containers import Frame, are_positions, as_matrix, cells_at, columns_of, labels_of
from flowgauge.models.table.fields import Earlier, Field, NumberField, fields_of
from flowgauge.models.table.names import find_names
from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.models.table.reading.nested import Cells, Key, decode, put_together, take_apart
from flowgauge.models.table.reading.notation import Settle, as_saved

_PLAIN_NUMBERS = frozenset({float, int, np.float64, type(None)})
Place = Callable[[int], str]  # names a row in a message


class RowReader:
    """Named cells match by name, and further ones are passed over. Unnamed rows list, in order, either
    `names`, which the model needs, or `source_names`, which the training data had."""

    def __init__(self, columns: list[Column], source_names: list[str], named: bool) -> None:
        self.columns, self.source_names, self.named, self.width = columns, source_names, named, len(columns)
        self.fields = fields_of(columns)
        self.names = list(dict.fromkeys(column.source for column in columns))
        self.converted = [one for one in self.fields if type(one) is not NumberField or one.column.path]
        self._source_index = {name: index for index, name in enumerate(source_names)}
        self.positions = [self._source_index[name] for name in self.names]
        self._slots = {name: slot for slot, name in enumerate(self.names)}
        # Each gives a row's cells in the model's order, with a cell repeated for each column that it gives.
        self._by_name = _picker([column.source for column in columns])
        self._by_slot = _picker([self._slots[column.source] for column in columns])
        self._row_format = struct.Struct(f"{self.width}d")
        self._last_found: tuple[Sequence[Any], list[int]] = ((None,), [])
        self._first_nested = next((column.field for column in columns if column.path), None)
        self._keys: dict[tuple[Key, ...], dict[Key, None]] = {}  # within each list or record, in order
        for column in columns:
            for depth, key in enumerate(column.path):
                self._keys.setdefault((column.source, *column.path[:depth]), {})[key] = None

    def from_json(self, inputs: list[Any], rows_before: int = 0, takes_text: bool = False) -> np.ndarray:
        """With `takes_text`, any number may be written as text."""

        def place(row: int) -> str:
            return f"row {rows_before + row + 1} (inputs[{rows_before + row}])"

        if not self.converted and (rows := self._pack(inputs)) is not None:
            return self.finite(rows, place)
        cells, width = self._flatten(inputs, place), self.width
        earlier: Earlier = {}
        opened: dict[Any, Any] = {}
        try:
            for field in self.converted:
                index = field.indices[0]
                own = cells[index::width]
                if field.column.path:
                    own = self._descend(field, own, opened)
                for part in [own] if type(field) is NumberField else field.read(own, as_saved, earlier):
                    cells[index::width] = part
                    index += 1
            if _PLAIN_NUMBERS.issuperset(map(type, cells)):
                try:
                    return self.finite(np.array(cells, dtype=np.float64).reshape(-1, width), place)
                except OverflowError:
                    pass
            for field in self.fields:
                own = cells[field.indices[0] :: width]
                if isinstance(field, NumberField):
                    cells[field.indices[0] :: width] = field.read_json(own, takes_text)
        except CellError as error:
            raise InputError(f"{place(error.index)}, column {field.name!r}: {error}") from None
        except RecursionError:
            raise InputError(f"a cell of column {field.name!r} is nested too deeply") from None
        return self.finite(np.array(cells, dtype=np.float64).reshape(-1, width), place)

    def _pack(self, inputs: list[Any]) -> np.ndarray | None:
        """Rows of nothing but numbers, at half the cost of the general way; None for any others."""
        try:
            lists = inputs if type(inputs[0]) is list else list(map(self._by_name, inputs))
            rows = np.frombuffer(bytearray().join(starmap(self._row_format.pack, lists)))
        except (struct.error, LookupError, TypeError, OverflowError):
            return None
        # `pack` takes true and false for 1 and 0, which are the only numbers equal to their own truth.
        suspect = len(lists) < 8 or (rows == (rows != 0)).any()
        return None if suspect and bool in map(type, chain(*lists)) else rows.reshape(-1, self.width)

    def _flatten(self, inputs: list[Any], place: Place) -> list[Any]:
        forms = set(map(type, inputs))
        if forms == {dict}:
            try:
                return list(chain.from_iterable(map(self._by_name, inputs)))
            except KeyError:
                pass
        if forms != {list} or set(map(len, inputs)) != {len(self.names)}:
            inputs = [self.cells_of(row, place(index)) for index, row in enumerate(inputs)]
        return list(chain.from_iterable(map(self._by_slot, inputs)))

    def cells_of(self, row: object, where: str) -> list[Any]:
        """A JSON row's cell for each of `names`."""
        if isinstance(row, list):
            return [row[position] for position in self._by_position(len(row), where)]
        if not isinstance(row, dict):
            raise InputError(f"{where} is not a list of cells or an object of named cells")
        try:
            labels, cells = tuple(row), list(row.values())
            if self._first_nested and self._first_nested in row:
                return [cell for (cell,) in self._nest(labels, lambda position: [cells[position]])]
            return [cells[position] for position in self._by_label(labels)]
        except InputError as error:
            raise InputError(f"{where}: {error}") from None

    def from_array(self, array: np.ndarray) -> np.ndarray:
        """In a matrix of numbers, a category's number is its name."""
        if array.ndim != 2:
            raise InputError(f"the rows must form a matrix, but the array has shape {array.shape}")
        if array.dtype.kind not in "biuf" or self.converted:
            return self.from_frame(pd.DataFrame(array), in_table(0))
        if array.shape[1] != self.width:
            array = array[:, self._by_position(array.shape[1], "each row")]
        # Engines widen float32 a chunk at a time, which is quicker than all at once.
        rows = np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)
        return self.finite(rows, in_table(0))

    def from_frame(self, frame: Frame, place: Place, evidence: Evidence | None = None) -> np.ndarray:
        """By name if both the frame and the model have names, else by position."""
        if not self.converted and (rows := as_matrix(frame, self._find(frame))) is not None:
            return self.finite(np.ascontiguousarray(rows), place)
        columns = np.empty((self.width, len(frame)))
        sources, earlier, opened = self._sources(frame, evidence), {}, {}  # type: ignore[var-annotated]
        for field in self.fields:
            cells, settle = sources[self._slots[field.column.source]]
            try:
                columns[field.indices] = field.read(self._descend(field, cells, opened), settle, earlier)
            except CellError as error:
                raise InputError(f"{place(error.index)}, column {field.name!r}: {error}") from None
        return self.finite(np.ascontiguousarray(columns.T), place)

    def as_json(self, frame: Frame, indices: np.ndarray) -> list[Any]:
        """Some rows of a frame, as lists that `from_json` reads to the same numbers."""
        whole = {field.name: field for field in self.fields if not field.column.path}
        columns = []
        for name, (cells, settle) in zip(self.names, self._sources(frame), strict=True):
            chosen = to_arrow(cells).take(indices)
            columns.append(chosen.to_pylist() if name in whole else list(map(decode, chosen.to_pylist())))
            if name in whole:
                with suppress(CellError):  # only the whole file could settle it
                    columns[-1] = whole[name].for_json(chosen, settle)
        return [list(map(_for_json, row)) for row in zip(*columns, strict=True)]

    def _sources(self, frame: Frame, evidence: Evidence | None = None) -> list[tuple[Cells, Settle]]:
        """For each of `names`, its cells and what settles their doubts."""
        if self._first_nested and self._first_nested in (labels := labels_of(frame)):
            columns = columns_of(frame)
            nested = self._nest(labels, lambda at: to_arrow(columns[at]).to_pylist())
            return [(cells, as_saved) for cells in nested]
        evidence, positions = evidence or Evidence(lambda: [frame]), self._find(frame)
        return list(zip(cells_at(frame, positions), map(evidence.for_column, positions), strict=True))

    def _nest(self, labels: Sequence[Any], get: Callable[[int], list[Any]]) -> list[list[Any]]:
        """Records and lists may also come flattened, under names such as `load.cpu`."""
        positions = find_names([field.name for field in self.fields], labels)
        paths = ([field.column.source, *field.column.path] for field in self.fields)
        return list(put_together(zip(paths, map(get, positions), strict=True)).values())

    def _descend(self, field: Field, cells: Cells, opened: dict[Any, Any]) -> Cells:
        """The field's cells within its source's. `opened` keeps what has been taken apart already."""
        for depth, key in enumerate(field.column.path):
            outer = (field.column.source, *field.column.path[:depth])
            if outer not in opened:
                opened[outer] = take_apart(cells, list(self._keys[outer]))
            cells = opened[outer][key]
        return cells

    def _find(self, frame: Frame) -> list[int]:
        labels = labels_of(frame)
        if are_positions(labels) or not (self.named or set(self.names) <= set(labels)):
            return self._by_position(len(labels), "each row")
        return self._by_label(tuple(labels))

    def _by_position(self, count: int, where: str) -> list[int]:
        if count not in (len(self.names), len(self.source_names)):
            raise InputError(f"{where} has {count} columns, but the model expects {len(self.names)}")
        return list(range(count)) if count == len(self.names) else self.positions

    def _by_label(self, labels: tuple[Any, ...]) -> list[int]:
        """Remembers its last answer, since the rows of a request nearly always spell the names alike."""
        found = self._last_found
        if labels != found[0]:
            self._last_found = found = labels, find_names(self.names, labels, self._source_index)
        return found[1]

    def finite(self, rows: np.ndarray, place: Place) -> np.ndarray:
        if not all_finite(rows) and (infinite := np.isinf(rows)).any():
            row, index = np.argwhere(infinite)[0]
            name = self.columns[index].field
            raise InputError(f"{place(int(row))}, column {name!r}: infinity is not a usable number")
        return rows


def in_table(rows_before: int) -> Place:
    return lambda row: f"row {rows_before + row + 1}"


def _picker(keys: list[Any]) -> Callable[[Any], tuple[Any, ...]]:
    return itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)


def _for_json(cell: Any) -> Any:
    if type(cell) is float and math.isnan(cell):
        return None
    return cell if cell is None or type(cell) in (float, int, bool, str, list, dict) else str(cell)
