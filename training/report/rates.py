"""Promised against observed false alarms: calibrate on some rows, and count the alarms on others."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from flowgauge.models.calibration import DEFAULT_RATE, Calibration, rows_needed
from flowgauge.models.manifest import ForwardTest

RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
CHANCE = 0.999  # high, since a report makes up to nine comparisons on each of two splits
CONFIDENCE = 0.9  # of a forward test's interval
STRETCHES = 10


def observed_rates(calibrating: np.ndarray, fresh: np.ndarray) -> dict[str, Any]:
    """How many `fresh` scores are flagged at each rate that the `calibrating` scores can support."""
    p_values = Calibration(calibrating, None, "held-out").p_values(fresh)
    rates = [rate for rate in RATES if rows_needed(rate) <= len(calibrating)]
    return {
        "calibrating": len(calibrating),
        "fresh": len(fresh),
        "rates": rates,
        "flagged": [int(np.count_nonzero(p_values <= rate)) for rate in rates],
    }


def random_halves(scores: np.ndarray) -> dict[str, Any]:
    return observed_rates(*np.array_split(np.random.default_rng(0).permutation(scores), 2))


def chance_range(check: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The fewest and most alarms that chance gives at each rate, if the two sets of rows are alike.

    With the threshold at the k-th highest of n scores, the true rate is Beta(k, n + 1 - k).
    """
    places = check["calibrating"] + 1
    ranks = np.floor(np.array(check["rates"]) * places + 1e-9)
    counts = np.arange(check["fresh"] + 1)
    # The beta-binomial's probabilities, written out because scipy is slow to import.
    fresh, above = check["fresh"], ranks[:, None]
    ways = -np.log(fresh + 1) - _log_beta(counts + 1, fresh - counts + 1)
    chances = _log_beta(counts + above, fresh - counts + places - above) - _log_beta(above, places - above)
    below = np.exp(ways + chances).cumsum(1)
    tail = (1 - CHANCE) / 2
    return (below < tail).sum(1), (below < 1 - tail).sum(1)


def _log_beta(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    log_gamma = np.vectorize(math.lgamma)
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def forward_test(
    earlier: np.ndarray, later: np.ndarray, rate: float | None, groups: np.ndarray | None = None
) -> ForwardTest:
    """The rate to expect, from `earlier` calibration scores and those of `later` rows, in their order.

    Rows that resemble one another count as fewer: those of one of `groups`, or else of one stretch of time.
    """
    rate = max(rate or DEFAULT_RATE, 1 / (len(earlier) + 1))
    calibration = Calibration.fit(earlier, rate, "held-out")
    flagged = calibration.is_ood(calibration.p_values(later))
    if groups is None:
        groups = np.arange(len(later)) * min(STRETCHES, len(later)) // len(later)
    ranks = np.sort(later).searchsorted(later)
    clustering = max(_design_effect(ranks, groups), _design_effect(flagged, groups))
    # The luck of the calibration rows adds to that of the later ones.
    rows = 1 / (1 / len(earlier) + 1 / len(later)) / clustering
    # Wilson's interval.
    observed, added = float(flagged.mean()), NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 / rows
    reach = (added * (observed * (1 - observed) + added / 4)) ** 0.5
    low, high = ((observed + added / 2 + side) / (1 + added) for side in (-reach, reach))
    low, high = min(max(low, 0.0), observed), max(high, observed)  # against rounding
    return ForwardTest(rows=len(later), flagged=int(flagged.sum()), low=low, high=high, rate=rate)


def describe(test: ForwardTest) -> str:
    return (
        f"{test['flagged'] / test['rows']:.2%} of {test['rows']:,} unseen rows were flagged; "
        f"expect {test['low']:.2%} to {test['high']:.2%} ({CONFIDENCE:.0%} interval)"
    )


def _design_effect(values: np.ndarray, groups: np.ndarray) -> float:
    """How many times more the mean of the values varies than it would for independent rows (Kish)."""
    centred = values - values.mean()
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], centred)
    return max(1.0, float(totals @ totals / (centred @ centred))) if centred.any() else 1.0
