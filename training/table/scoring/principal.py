"""Find the directions in which rows of many readings vary most."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.table.column import Column

LEAST_AXES = 2  # the remoteness reads no more: it is a map of the bulk, and few landmarks must fill it
# On narrower tables, and on those with flags or small counts, these parts lost more than they gained.
LEAST_COLUMNS, FEW_VALUES, MOST_COARSE = 16, 12, 0.1
MOST_COLUMNS = 512  # the time to find the axes grows with their cube


def are_readings(columns: list[Column], rows: np.ndarray, wandering: Sequence[int]) -> bool:
    """Whether these are many numbers, of which nearly all that vary take many values, as sensors' do."""
    if len(columns) > MOST_COLUMNS or any(column.kind != "number" for column in columns):
        return False
    distinct = np.array([len(np.unique(values)) for values in np.delete(rows, list(wandering), 1).T])
    varying = distinct[distinct > 1]
    return len(varying) >= LEAST_COLUMNS and bool((varying <= FEW_VALUES).mean() < MOST_COARSE)


def principal_axes(blend: Tensor, metric: Tensor) -> Tensor:
    """[features, axes]: those with more than the mean variance, the longest first.

    Features that `metric` ignores take no part.
    """
    seen = (blend - blend.mean(0)).double() * metric.any(1)
    variances, axes = torch.linalg.eigh(seen.T @ seen)
    count = max(LEAST_AXES, int((variances > variances.mean()).sum()))
    return axes.flip(1)[:, :count].float()


def residual_axes(axes: Tensor, metric: Tensor, residuals: Tensor) -> Tensor:
    """The `axes` for `residuals`, which `metric` has stretched, each scaled to their usual size."""
    unstretched = torch.linalg.pinv(metric) @ axes
    sizes = (residuals @ unstretched).square().mean(0).sqrt()
    return unstretched / (sizes + 1e-3)
