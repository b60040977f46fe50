"""The libraries of the `images` and `text` extras, imported when they are first needed."""

from importlib import import_module
from typing import Any

from flowgauge.models.errors import FlowgaugeError

_NEEDED_BY = {"images": "images", "text": "texts"}


def require(module: str, extra: str = "images") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        advice = f"in the checkout, run: pip install '.[{extra}]'"
        raise FlowgaugeError(f"{_NEEDED_BY[extra]} need the {extra} extra ({error}); {advice}") from None
