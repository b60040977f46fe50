"""Tell copies of a row, as from a join or a retry, from rows that are equal by chance.

A copy that is held out has its twin among the fitting rows, so it would look far more normal than a new row.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from flowgauge.models.table.column import Column
from flowgauge.training.threads import in_threads

MOST_COPIES = 12  # a row that comes more often is a state that the source keeps returning to
# Nats by which chance falls short of explaining a second row. Related columns make rows look less likely than
# they are, so the bar is high unless nearly all rows come twice. Chosen on ADBench and 100 OddBench tables.
UNLIKELY, VERY_UNLIKELY = 3.0, 10.0
LEAST_COPIES = 1.1  # of a row, on average, before repeats matter
HASHED_ROWS = 32_768  # at a time, so that they stay in the cache from one column to the next


def without_copies(columns: Sequence[Column], rows: np.ndarray) -> np.ndarray:
    """The numbers of the rows to keep, in order."""
    hashes = row_hashes(rows)
    _, first, kind, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    if len(rows) < LEAST_COPIES * len(first):
        return np.arange(len(rows))
    surprisals = sum(_surprisals(column, rows[first, index]) for index, column in enumerate(columns))
    excess = np.where(counts <= MOST_COPIES, surprisals - np.log(len(first)), 0.0)
    unlikely, very_unlikely = excess > UNLIKELY, excess > VERY_UNLIKELY
    most_repeat = unlikely.mean() >= 0.1 and (counts[unlikely] > 1).mean() >= 0.75
    some_repeat = very_unlikely.mean() >= 0.5 and counts[very_unlikely].mean() >= LEAST_COPIES
    if not (most_repeat or some_repeat):
        return np.arange(len(rows))
    # The likelier rows were presumably copied as often, and must keep their share beside the others.
    kept = np.where(unlikely, 1, np.maximum(1, np.round(counts / counts[unlikely].mean())))
    return np.flatnonzero(pd.Series(kind).groupby(kind).cumcount().to_numpy() < kept[kind])


def row_hashes(rows: np.ndarray) -> np.ndarray:
    def of_part(part: np.ndarray) -> np.ndarray:
        return pd.util.hash_pandas_object(pd.DataFrame(part, copy=False), index=False).to_numpy()

    return np.concatenate(in_threads(of_part, np.array_split(rows, 1 + len(rows) // HASHED_ROWS), len(rows)))


def _surprisals(column: Column, values: np.ndarray) -> np.ndarray:
    """How unlikely it is that another row has each value, going by the distinct rows' `values`."""
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    if column.kind == "category" or len(distinct) < 3:
        # A value that all but names its row, such as a store, decides the other columns too.
        return -np.log(counts / len(values))[index] * (len(distinct) < len(values) / 4)
    step = np.nanmin(np.diff(distinct))
    # The values one step to either side show how well the grid is filled just there.
    totals = np.r_[0, counts.cumsum()]
    low = distinct.searchsorted(distinct - 1.5 * step)
    high = distinct.searchsorted(distinct + 1.5 * step, "right")
    shares = np.maximum(counts - 1, (totals[high] - totals[low] - 1) / 3) / len(values)
    return -np.log(np.maximum(shares, step / (np.nanmax(distinct) - distinct[0])))[index]
