"""What a manifest records of the training, whatever the kind of input."""

from typing import Any, Protocol

import numpy as np

from flowgauge.models.manifest import TrainingEntry
from flowgauge.training.forward_test import forward_test
from flowgauge.training.options import Options
from flowgauge.training.report.rates import observed_rates
from flowgauge.training.split import Split


class Selection(Protocol):
    """The rows that were kept for training, and what was left out."""

    @property
    def ignored(self) -> dict[str, str]: ...

    @property
    def left_out(self) -> dict[str, int]: ...

    def __len__(self) -> int: ...


def training_entry(
    examples: Selection,
    split: Split,
    options: Options,
    curve: list[tuple[int, float]],
    summary: dict[str, Any],
    earlier: np.ndarray,
    later: np.ndarray,
    groups: np.ndarray | None = None,
) -> TrainingEntry:
    """`earlier`, `later` and `groups` are the arguments of a forward test."""
    return {
        "rows": len(examples),
        "parameters": options.to_manifest(),
        "ignored": examples.ignored,
        "left_out": examples.left_out,
        "split": split.reason,
        "forward_test": forward_test(earlier, later, options.false_alarm_rate, groups),
        "validation_loss": curve,
        "summary": summary | {"later_rows": observed_rates(earlier, later)},
    }
