"""Training's options in a TOML file, each under the name of its flag."""

import difflib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from flowgauge.models.errors import InputError
from flowgauge.training.options import Options

_NOT_FLAGS = ("progress", "checkpoints", "may_fork")


def read_config(path: Path) -> dict[str, Any]:
    """The file's values, under the names of the fields of `Options`, and perhaps `out`."""
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file: {error}") from None
    types = {name: kind for name, kind in get_type_hints(Options).items() if name not in _NOT_FLAGS}
    types["out"] = str
    values = {}
    for key, value in entries.items():
        name = "types" if key == "type" else key.replace("-", "_")
        if name not in types:
            close = difflib.get_close_matches(name, types, n=1)
            hint = f"is {close[0]!r} meant?" if close else "the keys are the options of `flowgauge train`"
            raise InputError(f"{path}: the key {key!r} is unknown; {hint}")
        if name in values:
            raise InputError(f"{path}: {name!r} is given twice")
        if isinstance(value, str) and (types[name] == Sequence[str] or name == "types"):
            value = [value]
        if name == "types" and isinstance(value, list):  # as the flag has them: COL=TYPE
            value = dict(str(entry).partition("=")[::2] for entry in value)
        try:
            values[name] = TypeAdapter(types[name]).validate_python(value, strict=True)
        except ValidationError as error:
            raise InputError(
                f"{path}: the key {key!r} is wrong: {error.errors()[0]['msg'].lower()}"
            ) from None
    return values
