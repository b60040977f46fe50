"""Cells as a file holds them, before their column's kind is known."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.cells import MISSING_WORDS

# Cells per chunk: enough to hide the cost of a call per column, few enough to keep memory small.
CHUNK_CELLS = 2_000_000
# These can be real categories, so they mean "missing" only among numbers, dates and booleans.
PLACEHOLDERS = ("-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "n.a.", "-nan", "\\n")


class CellError(Exception):
    """A cell that cannot be read. The reader, which knows the row and the column, words the message."""

    def __init__(self, cells: pa.Array, faulty: pa.Array, cause: str) -> None:
        self.index: int = pc.index(faulty, True).as_py()
        self.value = str(cells[self.index].as_py())
        self.cause = cause


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def count(mask: pa.Array) -> int:
    return pc.sum(mask).as_py() or 0


def keep(cells: pa.Array, mask: pa.Array) -> pa.Array:
    """The cells, with null wherever the mask is not true."""
    return pc.if_else(mask, cells, None)


def as_text(cells: pa.Array) -> pa.Array:
    """Cells of any type as stripped text, with null for missing."""
    try:
        text = cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, records, raw bytes
        text = pa.array([spell(value) for value in cells.to_pylist()], pa.string())
    text = pc.utf8_trim_whitespace(text)
    return keep(text, pc.invert(pc.is_in(pc.ascii_lower(text), pa.array(list(MISSING_WORDS)))))


def without_placeholders(text: pa.Array) -> pa.Array:
    return keep(text, pc.invert(pc.is_in(pc.ascii_lower(text), pa.array(PLACEHOLDERS))))


def spell(value: Any) -> str | None:
    """A value from a spreadsheet or JSON, as a CSV file would hold it."""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return None if value is None else str(value)


def from_values(values: Sequence[Any]) -> pa.Array:
    """One column of Python values: typed where they agree, otherwise as text."""
    types = set(map(type, values)) - {type(None)}
    if types == {int, float} or types in ({int}, {float}, {bool}, {str}):
        try:
            return pa.array(values)
        except (pa.ArrowInvalid, OverflowError):  # integers too long for their neighbours' type
            pass
    return pa.array([spell(value) for value in values], pa.string())
