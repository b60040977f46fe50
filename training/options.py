"""What a user can ask of training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from flowgauge.models import families
from flowgauge.models.errors import InputError
from flowgauge.models.kinds import KINDS

TYPES = ("number", "category", "boolean", "timestamp", "date", "time_of_day", "weekday", "text")
LIMITS = {
    "layers": (1, 256),
    "hidden": (1, 4096),
    "epochs": (1, 1_000_000),
    "window": (1, 4096),
    "image_size": (8, 1024),
    "seed": (0, 2**62),
}


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the architecture and the size of the data."""

    kind: str | None = None
    arch: str = "auto"
    layers: int | None = None
    hidden: int | None = None
    transform: str | None = None
    epochs: int | None = None
    false_alarm_rate: float | None = None
    ignore: Sequence[str] = ()
    context: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None
    segment: str | None = None
    label: str | None = None
    classes: str | None = None
    contamination: float = 0.0
    time: str | None = None
    series: str | None = None
    window: int | None = None
    backbone: str | None = None
    image_size: int | None = None
    seed: int = 0
    device: str = "auto"
    candidate: bool = False
    progress: bool = False
    checkpoints: Path | None = None
    may_fork: bool = False  # the process is flowgauge's own

    def __post_init__(self) -> None:
        _require_one_of("the architecture", self.arch, ("auto", *families.NAMES))
        if self.kind is not None:
            _require_one_of("the kind", self.kind, KINDS)
        if not (isinstance(self.contamination, Real) and 0 <= float(self.contamination) < 0.5):
            raise InputError(f"contamination must be a share from 0 to below 0.5, not {self.contamination!r}")
        if self.time is None and (self.series is not None or self.window is not None):
            raise InputError("--series and --window describe a time series, so they need --time COL")
        is_text = self.time is None and self.kind in (None, "text")
        if not is_text and (self.classes is not None or "text" in self.types.values()):
            raise InputError("--classes and --type COL=text need the kind text, and so no --time")
        if self.transform is not None:
            _require_one_of("the transform", self.transform, ("affine", "spline"))
            if self.arch not in ("maf", "iaf"):
                raise InputError("only the architectures maf and iaf have a choice of transform")
        for column, kind in self.types.items():
            _require_one_of(f"the type of column {column!r}", kind, TYPES)
        for name, (least, most) in LIMITS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
                raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")

    def to_manifest(self) -> dict[str, Any]:
        """The choices that shape a model, under the names of `FlowDetector`'s parameters."""
        sizes = {
            name: getattr(self, name) and int(getattr(self, name))
            for name in ("layers", "hidden", "epochs", "window", "image_size")
        }
        return sizes | {
            "kind": self.kind,
            "arch": self.arch,
            "transform_type": self.transform,
            "ignore": [str(name) for name in self.ignore],
            "context": [str(name) for name in self.context],
            "types": {str(name): kind for name, kind in self.types.items()},
            **{name: getattr(self, name) for name in ("group", "segment", "label", "classes")},
            "contamination": float(self.contamination),
            "time": self.time,
            "series": self.series,
            "backbone": self.backbone and str(self.backbone),
            "random_state": self.seed,
        }


def _require_one_of(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{what} must be one of {', '.join(choices)}, not {value!r}")
