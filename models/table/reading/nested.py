"""Lists and records within cells, taken apart into columns and put together again."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.cells import CellError, as_text

Key = str | int  # a record's key, or a position in a list
Cells = pa.Array | list[Any]


def take_apart(cells: Cells, length: int | None) -> dict[Key, Cells]:
    """The items of lists of this length, or with None the values of records. A gap gives gaps."""
    if isinstance(cells, pa.Array):
        if length is None and pa.types.is_struct(cells.type):
            return dict(zip(cells.type.names, cells.flatten(), strict=True))
        if (
            length
            and hasattr(cells, "value_lengths")
            and pc.all(pc.equal(cells.value_lengths(), length)).as_py()
        ):
            return {index: pc.list_element(cells, index) for index in range(length)}
        cells = cells.to_pylist()
    rows = []
    for index, cell in enumerate(map(decode, cells)):
        if length is None and isinstance(cell, dict):
            rows.append({str(key): value for key, value in cell.items()})
        elif isinstance(cell, list | tuple | np.ndarray) and len(cell) == length:
            rows.append(dict(enumerate(cell)))  # type: ignore[arg-type]
        elif as_text(cell) in (None, "[]"):
            rows.append({})
        else:
            raise CellError(
                index, cell, "is not a record" if length is None else f"is not a list of {length}"
            )
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain.from_iterable(rows))}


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
