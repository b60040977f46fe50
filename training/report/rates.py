"""Promised against observed false alarms: calibrate on some rows, and count the alarms on others."""

from typing import Any

import numpy as np
import scipy

from flowgauge.models.calibration import Calibration, rows_needed

RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
CHANCE = 0.999  # high, since a report makes up to nine comparisons on each of two splits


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
    # The beta-binomial's probabilities, written out because scipy.stats takes half a second to import.
    fresh, log_beta, above = check["fresh"], scipy.special.betaln, ranks[:, None]
    ways = -np.log(fresh + 1) - log_beta(counts + 1, fresh - counts + 1)
    chances = log_beta(counts + above, fresh - counts + places - above) - log_beta(above, places - above)
    below = np.exp(ways + chances).cumsum(1)
    tail = (1 - CHANCE) / 2
    return (below < tail).sum(1), (below < 1 - tail).sum(1)
