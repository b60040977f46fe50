"""Each column's central 98% in training, and the share of normal rows to expect outside it."""

from collections.abc import Sequence

import numpy as np

from flowgauge.models.table.column import DATE_KINDS, Column

TAIL = 0.01  # on each side; it must be one of the quantiles that a column keeps as `edges`


class Tails:
    def __init__(self, columns: Sequence[Column]) -> None:
        low, high, outside = np.array([_central_range(column) for column in columns]).reshape(-1, 3).T
        self._low, self._high = low[None].copy(), high[None].copy()  # a lone row then needs no broadcast
        self.training_rows = max((sum(column.counts) for column in columns), default=0)
        # A new value passes the k-th highest of n with the chance k / (n + 1), even where k is 1.
        self.expected = (outside + np.isfinite(low) + np.isfinite(high)) / (self.training_rows + 1)

    def count(self, cells: np.ndarray) -> np.ndarray:
        """For each column, the values outside its range. A gap is not a value."""
        outside = (cells < self._low) | (cells > self._high)
        return outside[0] if len(cells) == 1 else outside.view(np.uint8).sum(0, np.int32)


def _central_range(column: Column) -> tuple[float, float, float]:
    """The range's ends, and at most how many training values lay outside them.

    The ends are values that training saw and lie inside the range, so ties and point masses widen it.
    """
    levels, edges = np.array(column.levels), np.array(column.edges)
    at_level, in_bin = np.split(np.array(column.counts[1:]), [len(levels)])
    values = at_level.sum() + in_bin.sum()
    # Live rows share the clock: at midnight, every one of them has an extreme hour.
    if column.kind in DATE_KINDS or not values:
        return -np.inf, np.inf, 0
    if column.kind == "category":  # with no order, its tail is the categories that have no name
        unnamed = values - at_level[: len(column.categories)].sum()
        is_rare = unnamed <= 2 * TAIL * values
        return (-np.inf, len(column.categories) - 1, int(unnamed)) if is_rare else (-np.inf, np.inf, 0)

    # A bin holds the numbers past one edge, up to and including the next.
    ends, in_bin = np.union1d(levels, edges)[:, None], in_bin[: len(edges)]
    above = (levels > ends) @ at_level + (edges > ends) @ in_bin
    below = (np.r_[edges[:1], edges[:-1]] < ends) @ in_bin
    if len(edges):  # ties hide how much of a bin lies below its edge, but a quantile's rank bounds it
        rank = round(TAIL * (in_bin.sum() - 1))
        quantile = edges[np.searchsorted(in_bin.cumsum(), rank, "right")]
        below = np.where(ends[:, 0] <= quantile, np.minimum(below, rank), below)
    below = below + (levels < ends) @ at_level
    allowed = TAIL * values + 0.5
    first, last = np.flatnonzero(below <= allowed)[-1], np.flatnonzero(above <= allowed)[0]
    low, high = ends[first, 0], ends[last, 0]
    # A value tied with an end may have passed through float32 on its way.
    slack = min(1e-7 * max(abs(low), abs(high)), 1e-3 * (high - low) or np.inf)
    return low - slack, high + slack, below[first] + above[last]
