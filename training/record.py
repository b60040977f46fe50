"""What a manifest records of the training, whatever the kind of input."""

from dataclasses import asdict
from typing import Any

import numpy as np

from flowgauge.models.calibration import Calibration
from flowgauge.models.families.base import Architecture
from flowgauge.models.flow import Flow
from flowgauge.models.manifest import DensityEntry, TrainingEntry
from flowgauge.training.data import Selection
from flowgauge.training.options import Options
from flowgauge.training.report.rates import forward_test, observed_rates
from flowgauge.training.report.summary import most_unusual
from flowgauge.training.split import Split

Curve = list[tuple[int, float]]  # the validation loss, by training step


def density_entry(
    architecture: Architecture, flow: Flow, facts: dict[str, Any], of: str, noise: tuple[int, int] = (0, 0)
) -> DensityEntry:
    """`of` says what `log_prob` is. `noise` is `noise_width` and `number_noise`, if the model can sample."""
    return {
        "architecture": asdict(architecture),
        "log_prob": of,
        "noise_width": noise[0],
        "number_noise": noise[1],
        "layers": [type(layer).__name__ for layer in flow.layers],
        **facts,  # type: ignore[typeddict-item]
    }


def exactness(facts: dict[str, Any]) -> str:
    return "exact up to integration_error" if "integration_error" in facts else "exact"


def calibrate(
    examples: Selection, split: Split, options: Options, curve: Curve, scores: np.ndarray, numbers: np.ndarray
) -> tuple[Calibration, TrainingEntry, np.ndarray]:
    """From the held-out scores of the rows with these `numbers`. Last come those rows in order of score."""
    raised = split.allowing_for_new_groups(scores, numbers)
    in_order = (numbers if split.progress is None else split.progress[numbers]).argsort()
    summary = most_unusual(examples.positions[numbers], scores, len(scores))
    entry = training_entry(examples, split, options, curve, summary, *np.array_split(scores[in_order], 2))
    return Calibration.fit(raised, options.false_alarm_rate, split.method), entry, numbers[raised.argsort()]


def training_entry(
    examples: Selection,
    split: Split,
    options: Options,
    curve: Curve,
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
