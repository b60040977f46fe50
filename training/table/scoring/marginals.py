"""Tabulate, for each feature alone, how a value stands among the fitting rows' values."""

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.table.scoring.features import Features
from flowgauge.models.table.scoring.marginals import Marginals

LEAST_STEPS, MAX_STEPS, STEPS_PER_ROW = 128, 16_384, 4
MAX_CELLS = 2**17  # steps times features
RANK_KNOTS = 9
# Chosen on the OddBench and ADBench tables.
KNEE = 0.5  # in the features' units; the logarithm sets in here
BANDWIDTHS = (0.07, 0.2)  # in deviations of the arcsinh values
LEAST_GAP = 2e-5


def fit_marginals(features: Tensor, emphasis: Tensor) -> Marginals:
    count, width = features.shape
    steps = 2 ** int(np.log2(np.clip(min(STEPS_PER_ROW * count, MAX_CELLS / width), LEAST_STEPS, MAX_STEPS)))
    squashed = torch.linspace(-1, 1, steps + 1)
    grid = (squashed / (1 - squashed.abs())).clamp(-Features.bound, Features.bound)
    columns, points = (np.arcsinh(values.double().numpy() / KNEE) for values in (features.T, grid))
    curves = np.stack([_curves(*_standardised(np.sort(values), points)) for values in columns], 2)
    ranks, rarities, extremities, gaps = torch.tensor(curves, dtype=torch.float32).unbind(1)
    counts = emphasis > 0
    weighted = [ranks * emphasis.sqrt(), rarities * emphasis, extremities * counts, gaps * counts]
    return Marginals(torch.cat(weighted, 1))


def _standardised(values: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In deviations of the sorted `values`, which a few gross errors do not set."""
    low, high = values[len(values) // 40], values[-1 - len(values) // 40]
    margin = (high - low) / 2 or np.inf
    deviation = values.clip(low - margin, high + margin).std() if values[0] < values[-1] else 1.0
    return values / deviation, grid / deviation


def _curves(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """[points, CURVES]. Each point speaks for the steps on both its sides, so a value between two is seen."""
    count = len(values)
    low, high = np.r_[grid[0], grid[:-1]], np.r_[grid[1:], grid[-1]]

    knots = np.unique(values[np.linspace(0, count - 1, RANK_KNOTS).round().astype(int)])
    shares = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / (2 * count)
    ranks = (np.interp(grid, knots, shares) - 0.5) * np.sqrt(12)

    near = sum(values.searchsorted(grid + width) - values.searchsorted(grid - width) for width in BANDWIDTHS)
    rarity = np.log((np.max(near) + 1) / (near + 1))

    below, up_to = values.searchsorted(low), values.searchsorted(high, "right")
    extremity = np.log((count + 0.5) / (np.minimum(up_to, count - below) + 0.5)) ** 2

    padded = np.r_[-np.inf, values, np.inf]
    before, after = low - padded[below], padded[up_to + 1] - high
    gaps = np.where(up_to > below, 0.0, np.minimum(before, after))
    steps = np.diff(padded)
    usual_gap = np.minimum(steps[:-1], steps[1:]).mean() if count > 1 else 0.0
    return np.stack([ranks, rarity, extremity, gaps / (usual_gap + LEAST_GAP)], 1)
