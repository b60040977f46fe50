"""Find out whether rows resemble those beside them in the file, as a sensor's readings do.

So do the rows of a file that is sorted by a column, but there the order says nothing about later rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from flowgauge.models.table.column import Column
from flowgauge.training.table.selection.wandering import gains_values

LEAST_ROWS = 30
LEAST_RUN = 20  # rows that tie on the sorted columns; shorter runs have no order to speak of
MAX_ROWS, MAX_COLUMNS = 20_000, 256  # enough to measure a correlation
MAX_LAG = 64  # rows; several machines may take turns in one file
SIGNIFICANCE = 5.0  # standard errors, as many columns and lags are tried
# `benchmarks.false_alarms` has simulated sensors on either side of these.
STRONG, WIDESPREAD = 0.35, 0.15  # in any one column; on average over the columns


class Order(NamedTuple):
    reason: str
    progress: np.ndarray | None = None  # if rows depend on their neighbours: each one's time, from 0 to 1


def find_order(columns: Sequence[Column], rows: np.ndarray) -> Order:
    if len(rows) < LEAST_ROWS:
        return Order("there are too few rows to show an order")
    runs, keys = _sorted_runs(columns, rows)
    sizes = np.bincount(runs)[runs]
    sorted_by = f"the file is sorted by {columns[keys[0]].name!r}, and otherwise " if keys else ""
    others = [index for index in range(len(columns)) if index not in keys][:MAX_COLUMNS]
    long = sizes >= LEAST_RUN
    if others and long.mean() >= 0.5:
        measured = np.flatnonzero(long)[:MAX_ROWS]
        correlations = _autocorrelations(rows[measured][:, others], runs[measured])
        noise = SIGNIFICANCE / np.sqrt(len(measured))
        each, overall = correlations.max(0), correlations.mean(1).max()
        progress = (np.arange(len(rows)) - runs.searchsorted(runs) + 0.5) / sizes
        if each.max() > max(STRONG, noise) or overall > max(WIDESPREAD, noise):
            strongest = f"{columns[others[each.argmax()]].name!r} has an autocorrelation of {each.max():.2f}"
            return Order(f"{sorted_by}rows resemble those beside them ({strongest})", progress)
        for index in others:
            if gains_values(columns[index], rows[:, index], progress):
                return Order(f"{sorted_by}later rows bring new values of {columns[index].name!r}", progress)
    return Order(f"{sorted_by}the rows look independent")


def _sorted_runs(columns: Sequence[Column], rows: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The columns that the file is sorted by, and for each row its run of rows that tie on all of them."""
    runs = np.zeros(len(rows), dtype=np.int64)
    keys: list[int] = []
    while len(rows) >= 2 * (runs[-1] + 1):
        changes = {
            index: found
            for index, column in enumerate(columns)
            if (found := _changes_if_sorted(column, rows[:, index], runs)) is not None
        }
        if not changes:
            break
        keys.append(min(changes, key=lambda index: changes[index].sum()))  # the coarsest key comes first
        runs = np.r_[0, (changes[keys[-1]] | (np.diff(runs) > 0)).cumsum()]
    return runs, keys


def _changes_if_sorted(column: Column, values: np.ndarray, runs: np.ndarray) -> np.ndarray | None:
    """Where the value changes within a run, if it does, and no earlier value ever comes back there."""
    for part in (slice(1000), slice(None)):  # most columns show within a few rows that they are not sorted
        own, gaps = values[part], np.isnan(values[part])
        changes = (np.diff(runs[part]) == 0) & (own[1:] != own[:-1]) & ~(gaps[1:] & gaps[:-1])
        if column.kind == "category":
            starts = np.r_[True, changes | (np.diff(runs[part]) > 0)]
            if pd.DataFrame({"run": runs[part][starts], "value": own[starts]}).duplicated().any():
                return None
        elif ((steps := np.diff(own)[changes]) > 0).any() and (steps < 0).any():
            return None
    return changes if changes.any() else None


def _autocorrelations(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """[lags, columns], of the ranks within each run, so that neither outliers nor the sorting count."""
    ranks = pd.DataFrame(values).groupby(runs).rank(pct=True, na_option="top")
    centred = (ranks - ranks.groupby(runs).transform("mean")).to_numpy()
    spectrum = np.fft.rfft(centred, 2 * len(centred), axis=0)
    products = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)
    correlations = products[1 : 1 + min(MAX_LAG, len(centred) // 10)] / np.maximum(products[0], 1e-9)
    # Two rare values side by side would by themselves make a high correlation.
    rare = (centred != np.median(centred, axis=0)).sum(0) < LEAST_RUN
    return np.where(rare, 0.0, correlations)
