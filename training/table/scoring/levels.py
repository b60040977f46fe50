"""Put the parts of the score on one scale, from the values that they take on normal rows."""

import json
import math
from importlib.resources import files
from typing import NamedTuple

import torch
from torch import Tensor

from flowgauge.models.table.scoring.ensemble import PARTS, Curves

SHARES = (0.0, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99)
NATS = -(1 - torch.tensor(SHARES)).log()
STEPS_BEYOND = torch.tensor([0.1, 0.3, 0.8, 2.0, 5.0, 15.0, 70.0])  # in e-folds past the last quantile
LEAST_STEP = 0.02  # between knots, or tied values would magnify rounding
# Distances are squared, and the others are not. The floors keep rounding out of the logarithms.
SQUARED = PARTS[: PARTS.index("rarity")]
LEAST_FLOORS = {"remoteness": 0.3, "rarity": 0.2, "extremity": 0.2, "gap": 0.05, "local": 0.01}
# A part's tail probability in nats, below and above the 75th percentile; its excess over the 99th, in lengths
# of its tail and in e-folds; and its ratio to the median.
MEASURES = ("bulk", "tail", "excess", "far_excess", "ratio")
TRAITS = ("constant", "width", "rows", "repeats", "structure")
MAX_LEVEL = 60.0  # its exponential fits float32


class Scale(NamedTuple):
    """How each part is spread on normal rows: `measures` is [parts, knots, MEASURES], and rises."""

    floors: Tensor
    knots: Tensor
    measures: Tensor

    def curves(self, gains: Tensor, offsets: Tensor) -> Curves:
        heights = (self.measures * gains[:, None]).sum(2) + offsets[:, None]
        return Curves(self.floors, self.knots, heights.clamp(max=MAX_LEVEL))


class Weights(NamedTuple):
    """A part's level is `gains` [parts, MEASURES] times its measures, plus `offsets` [parts, TRAITS] times
    the table's traits."""

    gains: Tensor
    offsets: Tensor

    @classmethod
    def from_json(cls, entries: dict[str, dict[str, float]]) -> "Weights":
        tables = ([[entries[part][name] for name in names] for part in PARTS] for names in (MEASURES, TRAITS))
        return cls(*(torch.tensor(table, dtype=torch.float32) for table in tables))


def learnt_weights() -> Weights:
    """What `python -m benchmarks.learn_weights` wrote."""
    return Weights.from_json(json.loads(files(__package__).joinpath("weights.json").read_text()))


def traits_of(features: Tensor, structure: float) -> Tensor:
    """TRAITS, each between about -1 and 1. `repeats` is the share of cells that repeat an earlier value."""
    count, width = features.shape
    repeats = float((features.sort(0).values.diff(dim=0) == 0).float().mean())
    return torch.tensor(
        [1.0, math.log(width / 10) / 2, math.log(count / 1500) / 2, 2 * repeats - 1, structure - 0.7]
    ).clamp(-1.2, 1.2)


def _knots(logs: Tensor) -> Tensor:
    quantiles = logs.quantile(torch.tensor(SHARES), dim=0).T + LEAST_STEP * torch.arange(len(SHARES))
    return torch.cat([quantiles, quantiles[:, -1:] + STEPS_BEYOND], 1)


def fit_scale(usual: Tensor) -> Scale:
    """`usual` holds the parts of rows that were left out of their own comparison."""
    names = PARTS[: usual.shape[1]]
    powers = torch.tensor([2.0 if name in SQUARED else 1.0 for name in names])
    sizes = usual.clamp(min=0) ** (1 / powers)
    floors = (0.2 * torch.minimum(sizes, sizes.quantile(0.95, dim=0)).mean(0)) ** powers
    floors += torch.tensor([LEAST_FLOORS.get(name, 1e-4) for name in names])
    knots = _knots((usual.clamp(min=0) + floors).log())

    middle, upper, last = map(SHARES.index, (0.5, 0.75, 0.99))
    nats = torch.cat([NATS, NATS[-1].expand(len(STEPS_BEYOND))]).expand_as(knots)
    excess = (knots - knots[:, last, None]).clamp(min=0)
    per_nat = _folds_per_nat(knots, 0.75, 0.99).clamp(min=0.05)[:, None]
    measures = [
        nats.clamp(max=NATS[upper]),
        (nats - NATS[upper]).clamp(min=0),
        3 * (excess / per_nat / 3).log1p(),
        (excess / powers[:, None]).log1p(),
        ((knots - knots[:, middle, None]) / powers[:, None]).asinh(),
    ]
    return Scale(floors, knots, torch.stack(measures, 2))


def fit_surprises(fused: Tensor, slacks: Tensor | None, overshoot_nats: float, damping: float) -> Curves:
    """Nats for the fused parts, the overshoot and any slack.

    The last two only stand guard. They are held back so far that normal rows seldom score by them.
    """
    curves = [_fused_curve(fused), _overshoot_curve(overshoot_nats)]
    floors, knots, heights = zip(*curves, *([] if slacks is None else [_slack_curve(slacks)]), strict=True)
    gains = torch.tensor([damping, 1.0, damping])[: len(floors), None]
    return Curves(torch.tensor(floors), torch.stack(knots), torch.stack(heights) * gains)


def _fused_curve(fused: Tensor) -> tuple[float, Tensor, Tensor]:
    """Well past the usual values it steepens, so that a row far from all others outranks a novelty."""
    knots = _knots(fused.log())[0]
    beyond = STEPS_BEYOND / _folds_per_nat(knots, 0.9, 0.99).clamp(min=1.0)
    return 0.0, knots, torch.cat([NATS, NATS[-1] + beyond + 2 * (beyond - 1).clamp(min=0)])


def _overshoot_curve(nats: float) -> tuple[float, Tensor, Tensor]:
    """No fitting row overshoots. One tail's length is worth `nats`, and t lengths are t cubed times rarer."""
    knots = torch.linspace(math.log(0.01), 12, len(SHARES) + len(STEPS_BEYOND))
    return 0.01, knots, nats + 3 * knots


def _slack_curve(slacks: Tensor) -> tuple[float, Tensor, Tensor]:
    """It rises slowly where the tail is heavy, or where few rows show it."""
    knots = _knots((slacks + 0.3).log())[0]
    slope = (0.7 / _folds_per_nat(knots, 0.75, 0.97) ** 1.5).clamp(max=7.0) * min(1.0, len(slacks) / 500)
    heights = NATS - 3.5
    # If the last few percent of the rows break the relation, they rank as rare as they are.
    heights[-1] = (heights[-2] + slope * (knots[len(SHARES) - 1] - knots[len(SHARES) - 2])).clamp(
        max=NATS[-1]
    )
    return 0.3, knots, torch.cat([heights, heights[-1] + slope * STEPS_BEYOND.clamp(max=15)])


def _folds_per_nat(knots: Tensor, low_share: float, high_share: float) -> Tensor:
    low, high = SHARES.index(low_share), SHARES.index(high_share)
    return (knots[..., high] - knots[..., low]) / (NATS[high] - NATS[low])
