"""A table's columns, and rows converted between the user's forms and the model's float64 array."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain, starmap
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.models.schema import ARROW, NPY, Evaluate, Reasons, Schema
from flowgauge.models.table.cells import CellError, CellFormat, as_text, date_feature, days_of
from flowgauge.models.table.column import DATE_KINDS, OTHER, Column
from flowgauge.models.table.explain import explain_rows
from flowgauge.models.table.names import find_names

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_PLAIN_NUMBERS = frozenset({float, int, type(None)})
_ENGINE_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
Place = Callable[[int], str]


def _in_request(rows_before: int) -> Place:
    return lambda row: f"row {rows_before + row + 1} (inputs[{rows_before + row}])"


class TableSchema(Schema):
    """`columns` are the modelled and context columns, `source_names` all that the training data had.

    Named cells match by name, and further ones are passed over. Unnamed rows give either list, in order.
    """

    kind = "table"
    media_types = (NPY, ARROW, "text/csv", "text/tab-separated-values")
    chunk_rows = 256
    columns: list[Column]
    names: list[str]
    source_names: list[str]

    def __init__(self, columns: list[Column], source_names: list[str], named: bool) -> None:
        self.columns = columns
        self.source_names = source_names
        self.named = named
        self.names = [column.name for column in columns]
        self.width = len(columns)
        if self.width <= 64:
            self.chunk_rows = 1024  # still within the cache, and with fewer calls
        self.formats = [CellFormat(column) for column in columns]
        self._converted = [index for index, column in enumerate(columns) if column.kind != "number"]
        self._by_name = itemgetter(*self.names) if self.width > 1 else lambda row: (row[self.names[0]],)
        self._row_format = struct.Struct(f"{self.width}d")
        self._source_index = {name: index for index, name in enumerate(source_names)}
        self._positions = [self._source_index[name] for name in self.names]
        self._last_found: tuple[Sequence[Any], list[int]] = ((None,), [])
        self._discrete = np.flatnonzero([not column.continuous for column in columns])
        known = [(index, *span) for index in self._discrete for span in _known_spans(columns[index])]
        owners, low, high = np.array(known).reshape(-1, 3).T
        self._known = owners.astype(np.int64), low, high

    def to_manifest(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self.columns]
        return {"kind": self.kind, "named": self.named, "source_names": self.source_names, "columns": columns}

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "TableSchema":
        return cls([Column(**column) for column in entry["columns"]], entry["source_names"], entry["named"])

    def __reduce__(self) -> tuple[Any, ...]:
        return TableSchema, (self.columns, self.source_names, self.named)

    def describe(self) -> dict[str, Any]:
        shown = (
            "name",
            "kind",
            "context",
            "continuous",
            "missing",
            "categories",
            "levels",
            "edges",
            "counts",
        )
        columns = [
            {key: getattr(column, key) for key in shown} for column in map(Column.public, self.columns)
        ]
        ignored = sorted(set(self.source_names) - set(self.names), key=self._source_index.__getitem__)
        return {"kind": self.kind, "named": self.named, "columns": columns, "ignored": ignored}

    def context(self) -> "TableSchema | None":
        given = [column for column in self.columns if column.context]
        return TableSchema(given, [column.name for column in given], named=True) if given else None

    def parse(self, content: bytes, max_rows: int) -> "pd.DataFrame":
        from flowgauge.models.table.reading.reading import read_body

        kinds = {"number": "number", "boolean": "number", "category": "text"}
        return read_body(content, {c.name: kinds.get(c.kind, "datetime") for c in self.columns}, max_rows)

    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        """Rows from lists or objects. With `latent`, a continuous column holds a plain number."""
        width, place = self.width, _in_request(rows_before)
        if not self._converted and (rows := self._pack(inputs)) is not None:
            return self._finite(rows, place)
        try:
            forms = set(map(type, inputs))
            if forms == {dict}:
                cells = list(chain.from_iterable(map(self._by_name, inputs)))
            elif forms == {list} and set(map(len, inputs)) == {width}:
                cells = list(chain.from_iterable(inputs))
            else:
                raise KeyError
        except KeyError:
            cells = [cell for index, row in enumerate(inputs) for cell in self._cells_of(row, place(index))]
        for index in self._converted:
            cells[index::width] = _read_json_cells(self._format(index, latent), cells[index::width], place)
        try:
            if not _PLAIN_NUMBERS.issuperset(map(type, cells)):
                raise TypeError
            rows = np.array(cells, dtype=np.float64)
        except (TypeError, OverflowError):
            for index, name in enumerate(self.names):
                cells[index::width] = _read_each(CellFormat(Column(name)), cells[index::width], place)
            rows = np.array(cells, dtype=np.float64)
        return self._finite(rows.reshape(-1, width), place)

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

    def _cells_of(self, row: object, where: str) -> list[Any]:
        if isinstance(row, dict):
            try:
                positions, cells = self._find_by_name(tuple(row)), list(row.values())
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            return [cells[position] for position in positions]
        if not isinstance(row, list):
            raise InputError(f"{where} is not a list of cells or an object of named cells")
        return [row[position] for position in self._positions_in(len(row), where)]

    def _positions_in(self, width: int, where: str) -> Sequence[int]:
        if width == self.width:
            return range(width)
        if width == len(self.source_names):
            return self._positions
        raise InputError(f"{where} has {width} columns, but the model expects {self.width}")

    def _format(self, index: int, latent: bool) -> CellFormat:
        column = self.columns[index]
        plain = latent and column.continuous and not column.context
        return CellFormat(Column(column.name)) if plain else self.formats[index]

    def takes_as_it_is(self, array: object) -> bool:
        return (
            type(array) is np.ndarray
            and array.shape[1:] == (self.width,)
            and array.dtype in _ENGINE_TYPES
            and array.flags.c_contiguous
            and not (self._converted or len(self._discrete))
        )

    def from_array(self, array: np.ndarray, latent: bool = False) -> np.ndarray:
        """Rows from a matrix, by position. In a matrix of numbers, a category's number is its name."""
        if array.ndim != 2:
            raise InputError(f"the rows must form a matrix, but the array has shape {array.shape}")
        positions = self._positions_in(array.shape[1], "each row")
        if array.dtype.kind not in "biuf" or self._converted:
            import pandas as pd

            return self.from_frame(pd.DataFrame(array), latent=latent)
        if array.shape[1] != self.width:
            array = array[:, positions]
        return self._finite(np.ascontiguousarray(array, _float_for({array.dtype})), _in_table(0))

    def _find_by_name(self, labels: tuple[Any, ...]) -> list[int]:
        """Remembers its last answer, since the rows of a request nearly always spell the names alike."""
        found = self._last_found
        if labels != found[0]:
            self._last_found = found = labels, find_names(self.names, labels, self._source_index)
        return found[1]

    def _find(self, labels: list[Any]) -> Sequence[int]:
        """Where each of the model's columns is, among columns with these labels."""
        if not self.named and not set(self.names) <= set(labels):
            return self._positions_in(len(labels), "each row")
        return self._find_by_name(tuple(labels))

    def _find_in(self, frame: "pd.DataFrame") -> Sequence[int]:
        labels = list(frame.columns)
        return self._positions_in(len(labels), "each row") if is_unnamed(frame) else self._find(labels)

    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        if type(data) is np.ndarray and data.shape[1:] == (self.width,) and data.dtype.kind == "f":
            return self.from_array(data, latent)
        if _are_records(data):
            return self.from_json(data, latent)
        table = as_table(data)
        if not isinstance(table, np.ndarray):
            return self.from_frame(table, latent=latent)
        if table.shape[1] not in (self.width, len(self.source_names)):
            raise InputError(  # in the words that scikit-learn's checks expect
                f"X has {table.shape[1]} features, but FlowDetector is expecting {len(self.source_names)} "
                "features as input"
            )
        return self.from_array(table, latent)

    def from_frame(
        self, frame: "pd.DataFrame | pa.Table", rows_before: int = 0, latent: bool = False
    ) -> np.ndarray:
        """Rows from a data frame: by name if both it and the model have names, else by position."""
        if _is_arrow(frame):
            # For Arrow's floats, a data frame would add a tenth to a request's time.
            if set(map(str, set(frame.schema.types))) in ({"float"}, {"double"}):
                columns = [frame.column(position).to_numpy() for position in self._find(frame.column_names)]
                return self.from_array(np.array(columns).T)
            frame = _from_arrow(frame)
        labels, positions = list(frame.columns), self._find_in(frame)
        place = _in_table(rows_before)
        if not self._converted:
            chosen = frame if list(positions) == list(range(len(labels))) else frame.iloc[:, list(positions)]
            kinds = set(chosen.dtypes)
            if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
                return self._finite(np.ascontiguousarray(chosen.to_numpy(_float_for(kinds))), place)
        rows = np.empty((len(frame), self.width))
        for index, position in enumerate(positions):
            rows[:, index] = read_series(self._format(index, latent), frame.iloc[:, position], place)
        return self._finite(rows, place)

    def _finite(self, rows: np.ndarray, place: Place) -> np.ndarray:
        if not _all_finite(rows) and (infinite := np.isinf(rows)).any():
            row, index = np.argwhere(infinite)[0]
            raise InputError(f"{place(row)}, column {self.names[index]!r}: infinity is not a usable number")
        return rows

    def to_json(self, rows: np.ndarray, latent: bool = False) -> list[Any] | np.ndarray:
        """Objects if the model has names, else lists. A gap is null."""
        if not self.named and not self._converted:
            return rows
        columns = [self._format(index, latent).write(rows[:, index]).tolist() for index in range(self.width)]
        if self.named:
            return [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]
        return [list(row) for row in zip(*columns, strict=True)]

    def to_python(self, rows: np.ndarray, latent: bool = False) -> "np.ndarray | pd.DataFrame":
        return self.to_frame(rows, latent) if self.named or self._converted else rows

    def to_frame(self, rows: np.ndarray, latent: bool = False) -> "pd.DataFrame":
        import pandas as pd

        series: dict[str, Any] = {}
        for index, values in enumerate(rows.T):
            form = self._format(index, latent)
            column, gaps = form.column, bool(np.isnan(values).any())
            if column.kind == "number":
                whole = form.is_whole(values)
                series[column.name] = pd.Series(values).astype(
                    ("Int64" if gaps else "int64") if whole else float
                )
            else:
                cells = pd.Series(form.write(values))
                types = {"boolean": "boolean" if gaps else "bool", "category": cells.dtype}
                series[column.name] = cells.astype(types.get(column.kind, "datetime64[s]"))
        frame = pd.DataFrame(series)
        return frame if self.named else frame.set_axis(self._positions, axis=1)

    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        """The cells of the model's columns, as objects if it has names, else as lists."""
        if isinstance(source, list) and all(type(source[index]) in (list, dict) for index in indices):
            rows = [self._cells_of(source[index], "") for index in indices]
        else:
            import pandas as pd

            chosen = np.asarray(indices, dtype=np.int64)
            if _is_arrow(source):
                frame = _from_arrow(source.take(chosen))
            else:
                table = source if isinstance(source, np.ndarray) else as_table(source)
                frame = pd.DataFrame(table.take(chosen, axis=0))
            cells = frame.iloc[:, list(self._find_in(frame))].astype(object)
            rows = [list(map(_for_json, row)) for row in cells.where(cells.notna(), None).to_numpy()]
        return [dict(zip(self.names, row, strict=True)) for row in rows] if self.named else rows

    def explain(self, evaluate: Evaluate, rows: np.ndarray, top: int) -> list[Reasons]:
        return explain_rows(self, evaluate, rows, top)

    def quote(self, reasons: Reasons, sent: Any) -> None:
        cells = sent if self.named else dict(zip(self.names, sent, strict=True))
        for reason in reasons:
            if reason["value"] == OTHER:
                reason["value"] = as_text(cells[reason["column"]])

    def count_novelties(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if not len(self._discrete) and _all_finite(rows):
            return None
        unseen = np.zeros(self.width, dtype=np.int64)
        gaps = np.isnan(rows).sum(0)
        if len(self._discrete):
            owners, low, high = self._known
            cells = rows[:, owners]
            known = np.bincount(owners, ((cells >= low) & (cells <= high)).sum(0), self.width)
            unseen[self._discrete] = (len(rows) - gaps - known)[self._discrete]
        return gaps, unseen

    def example(self, count: int) -> np.ndarray:
        """The last two hold a gap and a huge value."""
        random = np.random.default_rng(0)
        rows = np.stack([random.choice(column.usual_values(), count) for column in self.columns], axis=1)
        if count > 2:
            rows[-1, 0], rows[-2, -1] = np.nan, 1e300
        return rows


SCHEMA = TableSchema


def as_table(data: Any) -> "pd.DataFrame | np.ndarray":
    """Whatever Python holds rows in, as a data frame or a matrix."""
    import pandas as pd
    from sklearn.utils import check_array

    if isinstance(data, pd.DataFrame):
        return data
    if _are_records(data):
        return pd.DataFrame(data)
    try:
        return check_array(data, dtype=object if isinstance(data, list) else None, ensure_all_finite=False)
    except ValueError as error:
        raise InputError(str(error)) from None


def _are_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and isinstance(data[0], dict)


def _is_arrow(data: Any) -> bool:
    return hasattr(type(data), "column_names")


def _from_arrow(table: "pa.Table") -> "pd.DataFrame":
    import pyarrow as pa

    try:
        return table.replace_schema_metadata().to_pandas(use_threads=False)
    except (pa.ArrowException, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"the Arrow table cannot be read as rows: {error}") from None


def _for_json(cell: Any) -> Any:
    return cell if cell is None or type(cell) in (float, int, bool, str) else str(cell)


def is_unnamed(frame: "pd.DataFrame") -> bool:
    return list(frame.columns) == list(range(frame.shape[1]))


def _all_finite(rows: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.isfinite(rows)) == rows.size)  # quicker than `all` on a few rows


def _float_for(kinds: set[np.dtype]) -> type:
    """Engines widen float32 a chunk at a time, which is quicker than all at once."""
    return np.float32 if kinds == {np.dtype(np.float32)} else np.float64


def _known_spans(column: Column) -> list[tuple[float, float]]:
    if column.kind == "category":
        return [(0, len(column.categories) - 1)]
    return list(zip(*column.level_ranges(), strict=True))


def _in_table(rows_before: int) -> Place:
    return lambda row: f"row {rows_before + row + 1}"


def _read_each(form: CellFormat, cells: Any, place: Place, numbers_as_text: bool = False) -> list[float]:
    numbers: list[float] = []
    try:
        for cell in cells:
            numbers.append(form.read(cell, numbers_as_text))
    except CellError as error:
        raise InputError(f"{place(len(numbers))}, column {form.column.name!r}: {error}") from None
    return numbers


def _read_json_cells(form: CellFormat, cells: list[Any], place: Place) -> list[float]:
    try:
        return list(map(form.codes.__getitem__, cells))
    except (KeyError, TypeError):
        return _read_each(form, cells, place)


def read_series(form: CellFormat, series: "pd.Series", place: Place | None = None) -> np.ndarray:
    """A data frame's column as numbers. Text is read once for each distinct value."""
    kind, place = form.column.kind, place or _in_table(0)
    if kind == "number" and series.dtype.kind in "biuf":
        return series.to_numpy(np.float64, na_value=math.nan)
    if kind == "number" and series.dtype.kind == "m":
        return series.dt.total_seconds().to_numpy()
    if kind in DATE_KINDS and series.dtype.kind == "M":
        return date_feature(kind, days_of(series))
    try:
        codes, distinct = series.factorize()
    except TypeError:  # a list or a dict in a cell, which reading each cell will name
        return np.array(_read_each(form, series, place, True))
    numbers = _read_each(form, distinct, lambda index: place(int(np.argmax(codes == index))), True)
    return np.array([*numbers, math.nan])[codes]
