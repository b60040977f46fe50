"""Split the rows so that every calibration score comes from a model that never saw the row."""

from dataclasses import dataclass

import numpy as np

from flowgauge.models.calibration import DEFAULT_RATE, rows_needed
from flowgauge.models.errors import InputError

LEAST_ROWS = 5
CROSS_FIT_BELOW = 1000
FOLDS = 5


@dataclass(frozen=True)
class Split:
    """Row numbers, shuffled. Either `held_out` rows calibrate, or each of the `folds` does in turn."""

    fitting: np.ndarray
    held_out: np.ndarray
    folds: list[np.ndarray]

    @property
    def method(self) -> str:
        return "cross-fitted" if self.folds else "held-out"


def split_rows(count: int, rate: float | None, seed: int) -> Split:
    if count < LEAST_ROWS:
        raise InputError(f"training needs at least {LEAST_ROWS} rows, but there are n_samples = {count}")
    needed = rows_needed(DEFAULT_RATE if rate is None else rate)
    if rate is not None and needed > count:
        raise InputError(
            f"a false-alarm rate of {rate:g} needs at least {needed} rows, but there are {count}, "
            f"which support {1 / (count + 1):.3g} or more"
        )
    order = np.random.default_rng(seed).permutation(count)
    if count < CROSS_FIT_BELOW or needed > count // 2:
        return Split(order, order[:0], np.array_split(order, FOLDS))
    # The rate is only as sure as the number of calibration rows past the threshold: aim for ten.
    held_out = max(needed, min(count // 5, 50_000), min(10 * needed, count // 3))
    return Split(order[held_out:], order[:held_out], [])


def validation_size(fitting_rows: int) -> int:
    return max(1, min(max(fitting_rows // 10, min(fitting_rows // 5, 100)), 4096))
