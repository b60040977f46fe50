"""Out-of-distribution detection with normalizing flows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowgauge.models.errors import FlowgaugeError, InputError, ModelError

if TYPE_CHECKING:
    from flowgauge.client import Client
    from flowgauge.detector import FlowDetector, load

__version__ = "0.1.0"
__all__ = ["Client", "FlowDetector", "FlowgaugeError", "InputError", "ModelError", "load"]


def __getattr__(name: str) -> Any:
    # On demand, so that `flowgauge --help` does not wait for torch.
    if name in ("FlowDetector", "load"):
        return getattr(import_module("flowgauge.detector"), name)
    if name == "Client":
        return import_module("flowgauge.client").Client
    raise AttributeError(f"module 'flowgauge' has no attribute {name!r}")
