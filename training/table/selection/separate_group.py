"""Notice when the rows with the top scores stand apart from the rest, as mistakes in a training file do.

The scores alone would not show it, since they are scaled by the training rows, mistakes included.
"""

from collections.abc import Sequence

import numpy as np

from flowgauge.models.table.column import Column

LEAST_ROWS, LEAST_SHARE, MOST_SHARE = 4, 0.004, 0.1
# Chosen on 40 OddBench tables, as they are and with 2% of one column's values times 100.
LEAST_GAP = np.log(4)
GAP_IN_TAILS = 5.0


def separate_share(columns: Sequence[Column], rows: np.ndarray, scores: np.ndarray) -> float:
    """The share of the rows that score high and lie beyond a wide gap in some column, or 0."""
    first, last = max(LEAST_ROWS, round(LEAST_SHARE * len(rows))), int(MOST_SHARE * len(rows))
    if first > last:
        return 0.0
    counts = np.unique(np.geomspace(first, last, 40).astype(int))
    widths, high = np.maximum(counts // 4, 1), np.quantile(scores, 0.85)
    apart = np.zeros(len(rows), dtype=bool)
    for index, column in enumerate(columns):
        if column.kind != "number" or len(column.edges) < 5:
            continue
        distances = np.nan_to_num(np.abs(rows[:, index] - column.edges[len(column.edges) // 2]))
        order = np.argsort(-distances)
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(distances[order])
            gaps = logs[counts - widths] - logs[counts + widths]  # over a few rows, as a group may trail off
            # A heavy tail has gaps of its own, which the rows just below the gap show.
            usual = (logs[counts + widths] - logs[3 * (counts + widths)]) / 2
            wide = np.isfinite(usual) & (gaps > LEAST_GAP) & (gaps > GAP_IN_TAILS * usual)
        if wide.any():
            group = order[: counts[np.where(wide, gaps, 0).argmax()]]
            apart[group] |= np.median(scores[group]) > high
    return float(apart.mean()) if apart.mean() <= MOST_SHARE else 0.0  # more would be part of what is normal
