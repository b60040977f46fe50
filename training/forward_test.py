"""The false-alarm rate to expect: the alarms among later rows, under a threshold that earlier ones set."""

import numpy as np
import scipy

from flowgauge.models.calibration import DEFAULT_RATE, Calibration
from flowgauge.models.manifest import ForwardTest

CONFIDENCE = 0.9
STRETCHES = 10


def forward_test(
    earlier: np.ndarray, later: np.ndarray, rate: float | None, groups: np.ndarray | None = None
) -> ForwardTest:
    """`earlier` are calibration scores. `later` are scores of rows that followed, in their order.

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
    alarms, tail = float(flagged.mean()) * rows, (1 - CONFIDENCE) / 2
    low, high = scipy.special.betaincinv(
        alarms + 0.5, rows - alarms + 0.5, [tail, 1 - tail]
    )  # Jeffreys' interval
    observed = float(flagged.mean())
    return ForwardTest(
        rows=len(later),
        flagged=int(flagged.sum()),
        low=min(float(low), observed),
        high=max(float(high), observed),
        rate=rate,
    )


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
