"""Find the columns of amounts, whose errors and relations show best in their logarithms."""

import numpy as np
import torch

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.magnitudes import Magnitudes

MAX_COLUMNS = 64
MOST_STRAYS = 0.005  # the share of an amount's values that may be zero or negative
LEAST_SPAN = 1.5  # over less, a logarithm is nearly a line
FLOOR = 1e-3  # of the smallest positive value


def fit_magnitudes(columns: list[Column], rows: np.ndarray) -> Magnitudes | None:
    found: list[tuple[int, float, float]] = []
    for index, column in enumerate(columns):
        if column.kind != "number" or not column.continuous or len(found) == MAX_COLUMNS:
            continue
        known = rows[~np.isnan(rows[:, index]), index]
        if not len(known) or np.mean(known <= 0) > MOST_STRAYS:
            continue
        least, low, median, high = np.quantile(known[known > 0], [0, 0.03, 0.5, 0.97], method="lower")
        if high / LEAST_SPAN > low and median > 1e-300:
            found.append((index, median, max(FLOOR * (least / median), 1e-30)))
    if not found:
        return None
    indices, medians, floors = torch.tensor(np.array(found).T.copy())
    return Magnitudes(indices.long(), medians, floors.float())
