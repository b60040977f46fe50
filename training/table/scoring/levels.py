"""Put the parts of the score on one scale, from the values that they take on normal rows."""

import json
import math
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.table.scoring.ensemble import MARGINAL_PARTS, PARTS, Curves
from flowgauge.training.table.scoring.outcomes import weighed

SHARES = (0.0, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99)
NATS = -(1 - torch.tensor(SHARES)).log()
STEPS_BEYOND = torch.tensor([0.1, 0.3, 0.8, 2.0, 5.0, 15.0, 70.0])  # in e-folds past the last quantile
LEAST_STEP = 0.02  # between knots, or tied values would magnify rounding
# The floors keep rounding out of the logarithms.
LEAST_FLOORS = {"rarity": 0.2, "extremity": 0.2, "gap": 0.05, "local": 0.01}
LEAST_FLOORS |= {"remoteness": 0.1, "principal_remoteness": 0.1}
# How far a part's logarithm has come from its median to its 95th percentile, and from there to the 99th;
# then how far it is past that, in units of the whole way and in e-folds.
MEASURES = ("bulk", "tail", "excess", "far_excess")
TRAITS = ("offset", "by_width", "by_rows")
RARE_GROUP = 0.004  # a share of the rows that chance may make 1% of the calibration rows
SLACK_LEAD = 1.0  # nats that a slack may score above its rarity among the fitting rows
MAX_LEVEL = 60.0  # its exponential fits float32


class Scale(NamedTuple):
    """How each part is spread on normal rows: `measures` is [parts, knots, MEASURES], and rises."""

    floors: Tensor
    knots: Tensor
    measures: Tensor

    def curves(self, gains: Tensor, offsets: Tensor) -> Curves:
        parts = len(self.knots)
        heights = (self.measures * gains[:parts, None]).sum(2) + offsets[:parts, None]
        return Curves(self.floors, self.knots, heights.clamp(max=MAX_LEVEL))


class Weights(NamedTuple):
    """A part's level is its `gains` [parts, MEASURES] times its measures, plus its `offsets` [parts, TRAITS]
    times the table's traits."""

    gains: Tensor
    offsets: Tensor

    @classmethod
    def from_json(cls, entries: dict[str, dict[str, float]]) -> "Weights":
        table = torch.tensor([[entries[part][name] for name in (*MEASURES, *TRAITS)] for part in PARTS])
        return cls(*table.float().split([len(MEASURES), len(TRAITS)], 1))


def traits_of(rows: int, columns: int) -> Tensor:
    """Distances tell rows apart less well among many columns, and better among many rows."""
    wideness, tallness = math.log(columns / 12), math.log(rows / 1500)
    return torch.tensor([1.0, min(max(wideness, -1.5), 1.5), min(max(tallness, -2.0), 2.0)])


def learnt_weights() -> Weights:
    """What `python -m benchmarks.learn_weights` wrote."""
    return Weights.from_json(json.loads(files(__package__).joinpath("weights.json").read_text()))


def fit_scale(usual: Tensor, names: tuple[str, ...] = PARTS) -> Scale:
    """`usual` holds the parts of rows that were left out of their own comparison: the first of `names`."""
    names = names[: usual.shape[1]]
    powers = torch.tensor([1.0 if name in MARGINAL_PARTS else 2.0 for name in names])
    sizes = usual.clamp(min=0) ** (1 / powers)
    floors = (0.3 * torch.minimum(sizes, sizes.quantile(0.97, dim=0)).mean(0)) ** powers
    floors += torch.tensor([LEAST_FLOORS.get(name, 1e-4) for name in names])
    logs = (usual.clamp(min=0) + floors).log()

    middle, high, top = logs.quantile(torch.tensor([0.5, 0.95, 0.99]), dim=0)[..., None]
    spread = torch.maximum(high - middle, 0.3 * logs.std(0, correction=0)[:, None])
    spread = torch.maximum(spread, 0.03 * powers[:, None])
    tail = (top - middle - spread).clamp(min=LEAST_STEP)
    knots = torch.cat([middle - 3 * spread, middle + spread, middle + spread + tail], 1)
    knots = torch.cat([knots, knots[:, -1:] + STEPS_BEYOND], 1)
    # A tail much longer than the bulk is wide tells of a remote group among the normal rows.
    is_remote = torch.tensor([name == "core" or name.endswith("remoteness") for name in names])[:, None]
    tail_height = (tail / (0.4 * spread)).clamp(max=1) + 3 * is_remote * (tail / spread).clamp(1, 5).log()
    excess = (knots - knots[:, 2:3]).clamp(min=0)
    measures = [
        ((knots - middle) / spread).clamp(max=1),
        (knots > knots[:, 1:2]) * tail_height,
        (excess / (spread + tail)).log1p(),
        (excess / powers[:, None]).log1p(),
    ]
    return Scale(floors, knots, torch.stack(measures, 2))


def _knots(logs: Tensor) -> Tensor:
    quantiles = logs.quantile(torch.tensor(SHARES), dim=0).T + LEAST_STEP * torch.arange(len(SHARES))
    return torch.cat([quantiles, quantiles[:, -1:] + STEPS_BEYOND], 1)


def fit_surprises(fused: Tensor, slacks: Sequence[Tensor], overshoot_nats: float) -> Curves:
    """Nats for the fused parts, the overshoot and any slacks.

    All but the first only stand guard. They are held back so far that normal rows seldom score by them.
    """
    curves = [_fused_curve(fused), _overshoot_curve(overshoot_nats)]
    floors, knots, heights = zip(*curves, *map(_slack_curve, slacks), strict=True)
    return Curves(torch.tensor(floors), torch.stack(knots), torch.stack(heights))


def _fused_curve(fused: Tensor) -> tuple[float, Tensor, Tensor]:
    """Well past the usual values it steepens, so that a row far from all others outranks a novelty."""
    knots = _knots(fused.log())[0]
    # A rare group of normal rows must stay below a novelty, or it could lift the threshold above that.
    by_group = (fused.log().quantile(1 - RARE_GROUP) - knots[len(SHARES) - 1]) / 2
    beyond = STEPS_BEYOND / torch.maximum(_folds_per_nat(knots, 0.9, 0.99), by_group).clamp(min=1.0)
    return 0.0, knots, torch.cat([NATS, NATS[-1] + 1.5 * beyond + 2 * (beyond - 1).clamp(min=0)])


def _overshoot_curve(nats: float) -> tuple[float, Tensor, Tensor]:
    """No fitting row overshoots. One tail's length is worth `nats`, and t lengths are t cubed times rarer."""
    knots = torch.linspace(math.log(0.01), 12, len(SHARES) + len(STEPS_BEYOND))
    return 0.01, knots, nats + 3 * knots


def _slack_curve(slacks: Tensor) -> tuple[float, Tensor, Tensor]:
    """It rises slowly where the tail is heavy, or where few rows show it."""
    logs = (slacks + 0.3).log()
    knots = _knots(logs)[0]
    slope = (0.7 / _folds_per_nat(knots, 0.75, 0.97) ** 1.5).clamp(max=7.0) * min(1.0, len(slacks) / 500)
    heights = NATS - 3.5
    # If the last few percent of the rows break the relation, they rank as rare as they are.
    heights[-1] = (heights[-2] + slope * (knots[len(SHARES) - 1] - knots[len(SHARES) - 2])).clamp(
        max=NATS[-1]
    )
    heights = torch.cat([heights, heights[-1] + slope * STEPS_BEYOND.clamp(max=15)])
    # A slack that normal rows reach now and then counts for less, and one well past them all for more.
    # So does one twelve times that of nearly all rows: the few that reach it are mistakes themselves.
    top = torch.minimum(logs.quantile(0.999), knots[SHARES.index(0.97)] + 2.5)
    past = (knots - top).clamp(0, 1)
    # Yet no slack counts for much more than it is rare, or such rows would use up all the false alarms.
    reached = (logs > knots).sum(0)
    rarity = torch.tensor(weighed(np.log(len(logs) / (reached.numpy() + 0.5)))).float()
    most = rarity + SLACK_LEAD + slope * (knots - logs.max()).clamp(0, 15)
    return 0.3, knots, torch.minimum(heights - 3 + 4 * past, most)


def _folds_per_nat(knots: Tensor, low_share: float, high_share: float) -> Tensor:
    low, high = SHARES.index(low_share), SHARES.index(high_share)
    return (knots[..., high] - knots[..., low]) / (NATS[high] - NATS[low])
