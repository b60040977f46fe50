"""The caller's own names for its rows, which come back with the results."""

from typing import Any

import pyarrow as pa

from flowgauge.models.errors import InputError
from flowgauge.models.schema import Schema
from flowgauge.models.table.cells import distinct_cells, to_arrow
from flowgauge.models.table.containers import Frame, columns_of, labels_of
from flowgauge.models.table.names import find_names

MAX_CHARACTERS = 256


def check_ids(ids: list[Any], rows: int) -> list[Any]:
    if len(ids) != rows:
        raise InputError(f"'ids' must hold one id for each of the {rows} rows, but it holds {len(ids)}")
    for index, value in enumerate(ids):
        if not _is_id(value):
            raise InputError(
                f"ids[{index}] must be a whole number of up to 64 bits, or text of up to {MAX_CHARACTERS} "
                "characters"
            )
    return ids


def _is_id(value: Any) -> bool:
    """A fraction might not come back digit for digit, and JSON parsers make one of a larger number."""
    if type(value) is str:
        return len(value) <= MAX_CHARACTERS
    return value is None or (type(value) is int and -(2**63) <= value < 2**64)


def take_ids(table: Any, name: str, schema: Schema) -> tuple[Any, list[Any]]:
    """The table as the model should get it, and the cells of its column `name` as ids."""
    if not isinstance(table, Frame):
        raise InputError("'id_column' needs an Arrow or CSV body; with JSON, send 'ids'")
    labels = labels_of(table)
    (position,) = find_names([name], labels)
    distinct, places = distinct_cells(to_arrow(columns_of(table)[position]))
    distinct = [cell if cell is None or type(cell) is int else str(cell) for cell in distinct]
    if not all(map(_is_id, distinct)):
        raise InputError(f"column {name!r} holds an id of over {MAX_CHARACTERS} characters")
    if not schema.named and labels[position] not in schema.source_names:  # its columns go by position
        others = [at for at in range(len(labels)) if at != position]
        table = table.select(others) if isinstance(table, pa.Table) else table.iloc[:, others]
    return table, [distinct[place] for place in places.tolist()]


def as_arrow(ids: list[Any]) -> pa.Array:
    """A column has one type, so numbers among text become text."""
    kinds = set(map(type, ids))
    if int in kinds and str not in kinds:
        numbers = [value for value in ids if value is not None]
        if max(numbers) < 2**63 or min(numbers) >= 0:
            return pa.array(ids, pa.int64() if max(numbers) < 2**63 else pa.uint64())
    return pa.array([value if value is None else str(value) for value in ids], pa.string())
