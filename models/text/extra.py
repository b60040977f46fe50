"""The libraries of the `text` extra, imported when they are first needed."""

from importlib import import_module
from typing import Any

from flowgauge.models.errors import FlowgaugeError


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise FlowgaugeError(
            f"texts need the text extra ({error}); in the checkout, run: pip install '.[text]'"
        ) from None
