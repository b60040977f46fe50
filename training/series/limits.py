"""Fit the scorer's scales and limits to rows that were compared with parts which had not seen them.

The constants were chosen with the series of benchmarks/series.py in view, and a pump's normal readings and
simulated sensors, with and without faults.
"""

import torch
from torch import Tensor

from flowgauge.models.series.scoring.neighbours import Comparison
from flowgauge.models.series.scoring.scorer import VIEWS, Scorer
from flowgauge.models.series.scoring.statistics import ERROR, ERROR_SIZE, LEVEL, REPEATS

# Each view's weight in the rank, in a sudden alarm and in a lasting one.
WEIGHTS = {
    "neighbour": (3, 1, 2),
    "surprise": (1, 1, 0.5),
    "level": (2, 0, 2),
    "error": (0, 1, 1),
    "repeats": (1, 0, 2),
    "imbalance": (2, 0, 0),
    "error size": (0, 0, 3),
    "change": (2, 0, 0),
}
RANK_LENGTHS = (1, 1, 2, 2)
# The quantiles of the held-out rows at which each sum reaches 1.
RANK_QUANTILE, SUDDEN_QUANTILE, LASTING_QUANTILE, ONGOING_QUANTILE = 0.995, 0.99, 0.995, 0.95
LASTING_MARGIN = 3.0  # beyond its quantile, over the root of the number of whole windows in training
SUDDEN_MARGIN = 1.15  # later rows of real series jump more than the training rows did
LEAST_RANK, LEAST_ALARM = 0.05, 0.2  # limits, for a series in which nothing ever happened
JUMPINESS = 0.15  # errors count by this power of the trust: where a level wanders, it may also step
WANDERING = 2.5  # later rows may wander this many times as far as the training rows did
# Smaller differences than these count for little, however steady training was. The unit is a channel's scale.
LEAST_SPREAD, LEAST_REPEATS, FLAG_FLOOR = 0.02, 0.05, 0.5


def fit_scorer(
    found: Comparison, valid: Tensor, trust: Tensor, is_flag: Tensor, wandering: Tensor, windows_seen: float
) -> Scorer:
    state = {"spreads": _spreads(known(found.centred.abs(), valid), trust, is_flag)}
    views = Scorer(state).views(found)
    state |= _scales(known(views, valid.amax(2)), wandering)
    rank_shares, alarm_shares = _shares()
    scorer = Scorer(state | {"rank_shares": rank_shares, "alarm_shares": alarm_shares})
    rank, alarms = scorer.sums(views)
    margin = 1 + LASTING_MARGIN / windows_seen**0.5
    limits = [
        alarms[:, 0].quantile(SUDDEN_QUANTILE).clamp(min=LEAST_ALARM) * SUDDEN_MARGIN,
        alarms[:, 1].quantile(LASTING_QUANTILE) * margin,
        alarms[:, 2].quantile(ONGOING_QUANTILE),
    ]
    scorer.rank_shares /= rank.quantile(RANK_QUANTILE).clamp(min=LEAST_RANK)
    scorer.alarm_shares /= torch.stack(limits).clamp(min=LEAST_ALARM)
    return scorer


def calibration_scores(scorer: Scorer, found: Comparison, novelties: Tensor) -> Tensor:
    """The held-out rows' scores, as if they were as jumpy as later rows may be."""
    shares = scorer.alarm_shares * torch.tensor([SUDDEN_MARGIN, 1, 1])
    return Scorer(scorer.state_dict() | {"alarm_shares": shares})(found, novelties)


def known(values: Tensor, valid: Tensor) -> Tensor:
    return torch.where(valid > 0, values, torch.nan)


def _spreads(sizes: Tensor, trust: Tensor, is_flag: Tensor) -> Tensor:
    # For a normal variable both terms are its deviation. The second serves long tails.
    tails = torch.stack([part.nanquantile(0.99, 0) for part in sizes.unbind(1)]) / 2.6
    spreads = torch.maximum(sizes.square().nanmean(0).sqrt(), tails).nan_to_num(1.0)
    spreads += torch.where(is_flag, FLAG_FLOOR, LEAST_SPREAD)
    spreads[LEVEL] /= trust
    spreads[ERROR, :, :1] /= trust**JUMPINESS
    spreads[ERROR, :, 1:] /= trust.sqrt()
    spreads[REPEATS] += LEAST_REPEATS
    spreads[ERROR_SIZE:] /= trust**0.25
    return spreads


def _scales(views: Tensor, wandering: Tensor) -> dict[str, Tensor]:
    typical = views.nanmedian(0).values.nan_to_num()
    upper = (2 * (views - typical).clamp(min=0).square().nanmean(0)).sqrt()
    widths = (upper + 0.1 * views.square().nanmean(0).sqrt() + 0.003).nan_to_num(1.0)
    widths[VIEWS.index("neighbour")] += WANDERING * wandering
    # The other views are in spreads already, and must stay small where a spread was widened on purpose.
    widths[VIEWS.index("level") :] = 1
    imbalance = VIEWS.index("imbalance")
    widths[imbalance] = upper[imbalance].nan_to_num().clamp(min=1)
    return {"typical": typical, "widths": widths}


def _shares() -> tuple[Tensor, Tensor]:
    rank, sudden, lasting = torch.tensor([WEIGHTS[view] for view in VIEWS]).T[:, :, None]
    sums = [(rank, RANK_LENGTHS), (sudden, (1, 0, 0, 0)), (lasting, (0, 1, 1, 1)), (lasting, (0, 1, 0, 0))]
    shares = torch.stack([views * torch.tensor(lengths) for views, lengths in sums], 2)
    shares[VIEWS.index("repeats"), 0] = 0  # a single repeat is common enough
    change = shares[VIEWS.index("change")]  # the whole history cannot differ from itself
    change[2], change[3] = change[2] + change[3], 0
    shares = shares.flatten(0, 1) / shares.sum((0, 1))
    return shares[:, :1], shares[:, 1:]
