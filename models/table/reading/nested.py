"""Lists and records within cells, taken apart into columns and put together again."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.cells import CellError, as_text

Key = str | int  # a record's key, or a position in a list
type Cells = pa.Array | list[Any]


def take_apart(cells: Cells, keys: list[Key]) -> dict[Key, Cells]:
    """The values under these keys of records, or at all positions of lists. A gap gives gaps."""
    are_lists = keys[0] == 0
    if isinstance(cells, pa.Array):
        lengths = cells.value_lengths() if are_lists and hasattr(cells, "value_lengths") else None
        if lengths is not None and lengths.drop_null().unique().to_pylist() == [len(keys)]:
            return {index: pc.list_element(cells, index) for index in keys}
        cells = cells.to_pylist()
    rows = []
    for index, cell in enumerate(map(decode, cells)):
        if isinstance(cell, dict) and not are_lists:
            rows.append(list(map({str(key): value for key, value in cell.items()}.get, keys)))  # type: ignore[arg-type]
        elif isinstance(cell, list | tuple | np.ndarray) and are_lists and len(cell) == len(keys):
            rows.append(list(cell))
        elif as_text(cell) in (None, "[]"):
            rows.append([None] * len(keys))
        else:
            raise CellError(index, cell, f"is not a list of {len(keys)}" if are_lists else "is not a record")
    return {key: [row[at] for row in rows] for at, key in enumerate(keys)}


def decode(cell: Any) -> Any:
    """In a text file, a list or a record is written as JSON, or as Python prints it."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        for load in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return load(cell)
    return cell


def put_together(leaves: Iterable[tuple[list[Key], Any]]) -> dict[Any, Any]:
    """Undo `take_apart` at every depth. From each column's path and cells, to cells by the first key."""
    groups: dict[Key, list[tuple[list[Key], Any]]] = {}
    for path, cells in leaves:
        groups.setdefault(path[0], []).append((path[1:], cells))
    return {key: _join(put_together(group)) if group[0][0] else group[0][1] for key, group in groups.items()}


def _join(parts: dict[Key, Any]) -> list[Any]:
    rows = zip(*parts.values(), strict=True)
    return list(map(list, rows)) if 0 in parts else [dict(zip(parts, row, strict=True)) for row in rows]
