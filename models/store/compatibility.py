"""Whether a new version could answer the requests that the current one answers."""

from collections.abc import Iterator, Sequence

from flowgauge.models.kinds import load_schema
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import Schema
from flowgauge.models.table.cells import fold
from flowgauge.models.table.column import DATE_KINDS, Column

NAMES_SHOWN = 5


def differences(current: Manifest, new: Manifest) -> list[str]:
    """Each way in which `new` would refuse or misread a request that was written for `current`."""
    found: list[str] = []
    if current["schema"] != new["schema"]:
        before, after = load_schema(current["schema"]), load_schema(new["schema"])
        if before.kind != after.kind:
            return [f"its kind is {after.kind}, not {before.kind}"]
        found += _column_differences(before, after)
        if _context_of(before) != _context_of(after):
            given = _listed(_context_of(after)) or "no context"
            found.append(f"it samples given {given}, not {_listed(_context_of(before)) or 'no context'}")
    if current["density"]["noise_width"] and not new["density"]["noise_width"]:
        found.append("it cannot sample")
    return found


def _column_differences(before: Schema, after: Schema) -> Iterator[str]:
    sent = set(map(fold, before.names))
    if more := [name for name in after.names if fold(name) not in sent]:
        yield f"it needs {_listed(more)}, which requests need not hold"
    elif not _reads_by_position(before, after):
        yield "it expects the cells of a row without names in other positions"
    earlier = {fold(column.field): column for column in before.columns}
    for name, column in {column.field: column for column in after.columns}.items():
        if fold(name) in earlier:
            yield from _reading_differences(name, earlier[fold(name)], column)


def _reading_differences(name: str, before: Column, after: Column) -> Iterator[str]:
    was, now = before.notation, after.notation
    if _type_of(before) != _type_of(after):
        yield f"it reads {name!r} as a {_type_of(after)}, not a {_type_of(before)}"
    elif was.unit not in ("", now.unit):
        yield f"it does not read {name!r} with the unit {was.unit!r}"
    elif was.decimal_mark == "," != now.decimal_mark:
        yield f"it does not read {name!r} with a decimal comma"
    elif was.date_order not in ("", now.date_order):
        yield f"it does not read {name!r} with the {was.date_order} first"


def _reads_by_position(before: Schema, after: Schema) -> bool:
    """A row without names gives either the model's columns or all of the training data's, in order."""
    layouts = {len(layout): layout for layout in (after.source_names, after.names)}
    for sent in (before.names, before.source_names):
        if len(sent) in layouts:
            needed, pairs = set(after.names), zip(sent, layouts[len(sent)], strict=True)
            if any(read in needed and fold(read) != fold(given) for given, read in pairs):
                return False
        # Those who send a named model its ignored columns send names, which any order suits.
        elif len(sent) == len(before.names) or not before.named:
            return False
    return True


def _type_of(column: Column) -> str:
    return "timestamp" if column.since or column.kind in DATE_KINDS else column.kind


def _context_of(schema: Schema) -> list[str]:
    context = schema.context()
    return sorted(map(fold, context.names)) if context else []


def _listed(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(map(repr, names[:NAMES_SHOWN])) + (f" and {more} more" if more > 0 else "")
