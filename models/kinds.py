"""The kinds of input. A kind is one name here, and a folder of that name in models/ and in training/."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from flowgauge.models.errors import ModelError

if TYPE_CHECKING:
    from flowgauge.models.schema import Schema

# Training asks each in turn whether the data is its own, so the most general one comes last.
KINDS = ("series", "image", "defects", "text", "table")


def load_schema(entry: dict[str, Any]) -> "Schema":
    """The schema that a manifest describes. Each kind is imported on demand, since it may need an extra."""
    return import_module(f"{_package(entry['kind'])}.schema").SCHEMA.from_manifest(entry)


def model_class(kind: str) -> Any:
    """The `MODEL` in the kind's `model.py`, which only a kind that runs its module in its own way has."""
    name = f"{_package(kind)}.model"
    return find_spec(name) and import_module(name).MODEL


def _package(kind: str) -> str:
    if kind not in KINDS:
        raise ModelError(f"this flowgauge knows no model of the kind {kind!r}; upgrade flowgauge")
    return f"flowgauge.models.{kind}"
