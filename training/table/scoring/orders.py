"""Find the pairs of columns of which one is nearly always the greater, though their values overlap."""

import numpy as np
import torch

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.orders import Orders
from flowgauge.training.table.scoring.outcomes import weighed

LEAST_ROWS, MAX_ROWS, MAX_COLUMNS, MAX_PAIRS = 500, 10_000, 64, 8
MOST_BROKEN = 0.002  # the share of normal rows that may break an order
BY_CHANCE = 10  # mismatched rows must break it this many times as often, or the columns' ranges explain it


def fit_orders(columns: list[Column], rows: np.ndarray, groups: np.ndarray) -> Orders | None:
    numbers = [index for index, column in enumerate(columns) if column.kind == "number" and column.continuous]
    numbers, groups = numbers[:MAX_COLUMNS], groups[:MAX_ROWS]
    values, count = rows[:MAX_ROWS, numbers].T.copy(), len(np.unique(groups))
    if count < LEAST_ROWS or len(numbers) < 2:
        return None
    broken, mismatched = (
        np.array([np.count_nonzero(own > others, axis=1) for own in values])
        for others in (values, np.roll(values, values.shape[1] // 2, axis=1))
    )
    leads = np.where(broken <= MOST_BROKEN * len(groups), mismatched / (broken + 1), 0)
    np.fill_diagonal(leads, 0)
    best = np.argsort(-leads, axis=None, kind="stable")[:MAX_PAIRS]
    lesser, greater = np.unravel_index(best[leads.flat[best] >= BY_CHANCE], leads.shape)
    if not len(lesser):
        return None
    # Each further pair is a further chance for a normal row to break one.
    shares = (broken[lesser, greater] / len(groups) + 0.5 / count) * len(lesser)
    indices = torch.tensor(numbers)
    return Orders(indices[lesser], indices[greater], torch.tensor(weighed(-np.log(shares))).float())
