"""Find the columns of ordered rows that wander: a temperature's level, or the products on sale."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from flowgauge.models.table.column import Column
from flowgauge.training.split import TIME_FOLDS

MAX_ROWS = 20_000
STRETCHES = 12
# The shares of a column's variance that lie between the stretches. Chosen on simulated sensors and SKAB.
STEADY, WANDERING = 0.25, 0.5
MOST_OUTSIDE = 0.1  # of a steady column's values, outside the range of the other folds
LEAST_STEADY = 1 / 3  # of the columns; with fewer, they may have stood still by chance
NEW_VALUES = 0.01  # the share of the last fold's rows; fewer would hardly add to the false alarms
SIGNIFICANCE = 5.0  # standard errors


def find_wandering(columns: Sequence[Column], rows: np.ndarray, progress: np.ndarray) -> list[int]:
    """The numbers of those columns, if enough steady ones are left to compare rows by."""
    found = _wandering_numbers(columns, rows, progress)
    found += [index for index, column in enumerate(columns) if gains_values(column, rows[:, index], progress)]
    return found if len(found) < len(columns) else []


def gains_values(column: Column, codes: np.ndarray, progress: np.ndarray) -> bool:
    """Whether many more rows than by chance hold a category that only the last fold has."""
    if column.kind != "category":
        return False
    kinds, is_late = pd.factorize(codes, use_na_sentinel=False)[0], progress > 1 - 1 / TIME_FOLDS
    counts = np.bincount(kinds)
    is_new, chances = np.bincount(kinds, is_late) == counts, is_late.mean() ** counts
    excess, noise = counts @ (is_new - chances), np.sqrt(counts**2 @ chances)
    return bool(is_new.sum() > 1 and excess > max(SIGNIFICANCE * noise, NEW_VALUES * is_late.sum()))


def _wandering_numbers(columns: Sequence[Column], rows: np.ndarray, progress: np.ndarray) -> list[int]:
    numbers = [index for index, column in enumerate(columns) if column.kind == "number" and column.continuous]
    chosen = np.random.default_rng(0).permutation(len(rows))[:MAX_ROWS]
    values, progress = pd.DataFrame(rows[np.ix_(chosen, numbers)], columns=numbers), progress[chosen]
    ranks = values.rank()
    between = (
        ranks.groupby(progress * STRETCHES // 1).transform("mean").where(ranks.notna()).var() / ranks.var()
    )
    folds = [progress * TIME_FOLDS // 1 == fold for fold in range(TIME_FOLDS)]
    outside = sum(
        (values[own].lt(values[~own].min()) | values[own].gt(values[~own].max())).sum() for own in folds
    )
    is_wandering = (between > WANDERING) | (outside > MOST_OUTSIDE * len(values))
    steady = ((between < STEADY) & ~is_wandering).sum()
    return list(values.columns[is_wandering]) if steady >= LEAST_STEADY * len(numbers) else []
