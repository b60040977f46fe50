"""The containers in which callers hold a table: data frames, Arrow tables, matrices and lists."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import to_arrow
from flowgauge.models.table.reading.nested import Cells

Frame: TypeAlias = pd.DataFrame | pa.Table  # noqa: UP040 - isinstance refuses a `type`
type Names = Sequence[str]

FEW_ROWS = 100
_PLAIN_CELLS = frozenset({str, float, int, bool, type(None)})


def as_table(data: Any) -> pd.DataFrame | np.ndarray:
    """Whatever Python holds rows in, as a data frame or a matrix."""
    from sklearn.utils import check_array

    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pa.Table):
        return data.replace_schema_metadata().to_pandas(types_mapper=pd.ArrowDtype)
    if are_records(data):
        return pd.DataFrame(data)
    try:
        return check_array(data, dtype=object if isinstance(data, list) else None, ensure_all_finite=False)
    except ValueError as error:
        raise InputError(str(error)) from None


def are_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and isinstance(data[0], dict)


def labels_of(frame: Frame) -> list[Any]:
    return frame.column_names if isinstance(frame, pa.Table) else frame.columns.tolist()


def are_positions(labels: list[Any]) -> bool:
    return labels == list(range(len(labels)))


def names_by_position(count: int, names: Names, source_names: Names, where: str, note: str = "") -> Names:
    """Cells without names are either those that a model needs, or all that its training data had."""
    if count not in (len(names), len(source_names)):
        raise InputError(f"{where} has {count} columns, but the model expects {len(names)}{note}")
    return names if count == len(names) else source_names


def with_names(data: Any, names: Names, source_names: Names, note: str = "") -> Frame:
    """Any table, as a frame whose columns have names."""
    frame = data if isinstance(data, Frame) else pd.DataFrame(as_table(data), copy=False)
    if isinstance(frame, pa.Table) or not are_positions(labels_of(frame)):
        return frame
    return frame.set_axis(names_by_position(frame.shape[1], names, source_names, "each row", note), axis=1)


def columns_of(frame: Frame) -> list[Any]:
    """Each column in the form that `to_arrow` takes."""
    return frame.columns if isinstance(frame, pa.Table) else [series.array for _, series in frame.items()]


def cells_at(frame: Frame, positions: list[int]) -> list[Cells]:
    """These columns. A few plain cells come as a list, which is read many times faster than an array."""
    if isinstance(frame, pa.Table) or not 0 < len(frame) <= FEW_ROWS:
        return list(map(to_arrow, map(columns_of(frame).__getitem__, positions)))
    lists = frame.to_numpy(object).T.tolist()
    return [
        lists[at] if _PLAIN_CELLS.issuperset(map(type, lists[at])) else to_arrow(frame.iloc[:, at].array)
        for at in positions
    ]


def as_matrix(frame: Frame, positions: list[int]) -> np.ndarray | None:
    """These columns, if they hold nothing but machine numbers."""
    if isinstance(frame, pa.Table):
        is_plain = set(frame.schema.types) in ({pa.float32()}, {pa.float64()})
        return np.array([frame.column(position).to_numpy() for position in positions]).T if is_plain else None
    chosen = frame if positions == list(range(frame.shape[1])) else frame.iloc[:, positions]
    kinds = set(chosen.dtypes)
    if not all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
        return None
    return chosen.to_numpy(np.float32 if kinds == {np.dtype(np.float32)} else np.float64)


def arrow_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


class MatrixBuilder:
    """Joins columns into a matrix. `np.stack` would hold them twice; this frees them a band at a time."""

    def __init__(self, rows: int, bands: int = 8) -> None:
        self._rows, self._width = rows, 0
        self._bands = [bytearray() for _ in range(bands)]

    def extend(self, columns: list[np.ndarray]) -> None:
        self._width += len(columns)
        for column in columns:
            parts = np.array_split(np.ascontiguousarray(column, np.float64), len(self._bands))
            for band, part in zip(self._bands, parts, strict=True):
                band += part.data

    def build(self) -> np.ndarray:
        matrix = np.empty((self._rows, self._width))
        for part in np.array_split(matrix, len(self._bands)):
            part[:] = np.frombuffer(self._bands.pop(0)).reshape(self._width, len(part)).T
        return matrix
