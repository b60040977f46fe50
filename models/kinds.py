"""The kinds of input. A kind is one name here, and a folder of that name in models/ and in training/."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowgauge.models.errors import ModelError

if TYPE_CHECKING:
    from flowgauge.models.schema import Schema

# Training asks each in turn whether the data is its own, so the most general one comes last.
KINDS = ("series", "image", "defects", "text", "table")


def load_schema(entry: dict[str, Any]) -> "Schema":
    """The schema that a manifest describes. Each kind is imported on demand, since it may need an extra."""
    if entry["kind"] not in KINDS:
        raise ModelError(f"this flowgauge knows no model of the kind {entry['kind']!r}; upgrade flowgauge")
    return import_module(f"flowgauge.models.{entry['kind']}.schema").SCHEMA.from_manifest(entry)
