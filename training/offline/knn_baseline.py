"""The detector to beat: a row's mean distance to its nearest training rows."""

from collections.abc import Iterable, Sequence

import numpy as np
from sklearn.neighbors import NearestNeighbors

from flowgauge.models.table.column import Column

NEIGHBOURS = 5
MOST_REFERENCES = 10_000
FARTHEST = 1e100  # keeps squares finite


class KnnBaseline:
    """Numbers are standardised, with the mean in a gap. Categories are one-hot, and a gap is one of them."""

    def __init__(self, columns: Sequence[Column], training_batches: Iterable[np.ndarray]) -> None:
        references = _random_rows(training_batches, len(columns))
        self._numbers = [index for index, column in enumerate(columns) if column.kind != "category"]
        self._codes = {
            index: np.unique(np.nan_to_num(references[:, index], nan=-1))
            for index, column in enumerate(columns)
            if column.kind == "category"
        }
        numbers = np.ma.masked_invalid(references[:, self._numbers].clip(-FARTHEST, FARTHEST))
        self._mean, deviation = numbers.mean(0).filled(0), numbers.std(0).filled(0)
        # The deviation of a constant column is rounding error.
        self._deviation = np.where(deviation > 1e-12 * np.abs(self._mean), deviation, 1)
        self._index = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(references)), algorithm="brute")
        self._index.fit(self._features(references))

    def score(self, rows: np.ndarray) -> np.ndarray:
        return self._index.kneighbors(self._features(rows))[0].mean(1)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            numbers = np.nan_to_num((rows[:, self._numbers] - self._mean) / self._deviation)
        one_hot = [np.nan_to_num(rows[:, [index]], nan=-1) == codes for index, codes in self._codes.items()]
        return np.hstack([numbers.clip(-FARTHEST, FARTHEST), *one_hot])


def _random_rows(batches: Iterable[np.ndarray], width: int) -> np.ndarray:
    """An even draw from a file that is never all in memory: the rows with the lowest random keys."""
    random = np.random.default_rng(0)
    rows, keys = np.empty((0, width)), np.empty(0)
    for batch in batches:
        rows, keys = np.vstack([rows, batch]), np.r_[keys, random.random(len(batch))]
        kept = np.argsort(keys)[:MOST_REFERENCES]
        rows, keys = rows[kept], keys[kept]
    return rows
