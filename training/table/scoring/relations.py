"""Find the linear relations that nearly hold in every row."""

import numpy as np
import torch

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.relations import Relations
from flowgauge.training.table.scoring.neighbours import fit_ranges

MAX_SLACK = 0.1  # in deviations of the columns; the other parts of the score see looser relations
MAX_RELATIONS = 16
ROWS_PER_COLUMN = 10  # with fewer, chance makes relations


def fit_relations(columns: list[Column], rows: np.ndarray) -> Relations | None:
    """The thinnest principal axes of the continuous columns that have no gaps, if any is thin enough."""
    with np.errstate(all="ignore"):
        mean, gain = rows.mean(0), 1 / rows.std(0)
    usable = np.array([column.continuous and not column.missing for column in columns])
    chosen = np.flatnonzero(usable & np.isfinite(mean) & np.isfinite(gain) & (gain > 0))
    if not 2 <= len(chosen) <= len(rows) / ROWS_PER_COLUMN:
        return None
    standard = (rows[:, chosen] - mean[chosen]) * gain[chosen]
    variances, axes = np.linalg.eigh(standard.T @ standard / len(rows))
    weights = np.ascontiguousarray(axes[:, variances < MAX_SLACK**2][:, :MAX_RELATIONS])
    if not weights.size:
        return None
    ranges = fit_ranges(torch.tensor(standard @ weights).float())
    arrays = {"columns": chosen, "mean": mean[chosen], "gain": gain[chosen], "weights": weights}
    return Relations(**{name: torch.tensor(array) for name, array in arrays.items()}, ranges=ranges)
