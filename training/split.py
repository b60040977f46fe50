"""Split the rows so that every calibration score comes from a model that saw nothing of the row's kin.

What counts as kin depends on the data: nothing for independent rows, the same patient for grouped ones, the
same stretch of time for ordered ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowgauge.models.calibration import DEFAULT_RATE, rows_needed
from flowgauge.models.errors import InputError

LEAST_ROWS = 5
LEAST_GROUPS = 3
CROSS_FIT_BELOW = 1000  # rows or groups; with fewer, a held-out part is too small to calibrate 1%
FOLDS = 5
MAX_CALIBRATION_ROWS = 50_000
MAX_FOLD_ROWS = 30_000  # a fold's model only sets the scale of the scores, for which these are plenty

# Measured on a pump's readings and on simulated slow sensors: three folds keep the rate on later rows.
TIME_FOLDS = 3
TIME_GAP = 0.02  # the share of the rows, on either side of a fold, that its model does not see either
# Stretches resemble their neighbours, so a later one passes their record by more than a new group would. On
# simulated slow sensors, three times as much took the worst run's false alarms from 12% to 2%.
MOST_TIME_EXCESS = 1.5  # nats that this may add; with more, faults in steady columns pass
TIME_BLOCKS = 40  # stretches that stay together when early stopping and the neighbours leave rows out


@dataclass(frozen=True)
class Split:
    """Row numbers. A model is fitted to `fitting`, which is shuffled, and never sees `held_out`.

    Where there are `folds`, each has a model of its own, and their held-out rows calibrate instead.
    """

    fitting: np.ndarray
    held_out: np.ndarray
    folds: Sequence["Split"] = ()
    reason: str = ""  # which split this is and why, in a sentence for the user
    groups: np.ndarray | None = None  # for each row, a number that it shares with its kin
    forward_folds: Sequence["Split"] = ()  # of the rows before the last fold, to calibrate a forward test
    progress: np.ndarray | None = None  # of ordered rows, each one's time from 0 to 1

    @property
    def method(self) -> str:
        return "cross-fitted" if self.folds else "held-out"

    def allowing_for_new_groups(self, scores: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The held-out scores of the rows with these `numbers`, as they should calibrate."""
        if self.groups is None:
            return scores
        return allow_for_new_groups(scores, self.groups[numbers], in_time=self.progress is not None)

    def validation_first(self) -> tuple[np.ndarray, int]:
        """The fitting rows, with those that decide when to stop at the front, and how many those are."""
        size = validation_size(len(self.fitting))
        groups = None if self.groups is None else self.groups[self.fitting]
        if groups is None or len(distinct := np.unique(groups)) < 2:
            return self.fitting, size
        count = max(1, round(len(distinct) * max(size / len(groups), 0.1)))
        chosen = np.isin(groups, np.random.default_rng(0).permutation(distinct)[:count])
        if chosen.mean() > 0.5:  # one group outweighs all others, and training needs it more
            chosen = ~chosen
        validation = self.fitting[chosen][: 2 * size]
        return np.concatenate([validation, self.fitting[~chosen]]), len(validation)


def validation_size(fitting_rows: int) -> int:
    return max(1, min(max(fitting_rows // 10, min(fitting_rows // 5, 100)), 4096))


def split_rows(count: int, rate: float | None, seed: int, halve: bool = False) -> Split:
    """For independent rows. `halve` holds out half of them, if any, which is more than usual."""
    needed = check_size(count, rate)
    order = np.random.default_rng(seed).permutation(count)
    reason = "at random"
    if count < CROSS_FIT_BELOW or needed > count // 2:
        parts = np.array_split(order, FOLDS)
        return Split(order, order[:0], [_fold(order[~np.isin(order, part)], part) for part in parts], reason)
    held_out = max(held_out_size(count, needed), min(count // 2, MAX_CALIBRATION_ROWS) * halve)
    return Split(order[held_out:], order[:held_out], (), reason)


def held_out_size(count: int, needed: int) -> int:
    # The rate is only as sure as the number of calibration rows past the threshold: aim for ten.
    return max(needed, min(count // 5, MAX_CALIBRATION_ROWS), min(10 * needed, count // 3))


def split_groups(groups: np.ndarray, rate: float | None, seed: int) -> Split:
    """For rows that come in independent groups, numbered from 0. No group is on both sides of any split."""
    needed, count = check_size(len(groups), rate), int(groups.max()) + 1
    if count < LEAST_GROUPS:
        raise InputError(f"--group needs at least {LEAST_GROUPS} different values, but there are {count}")
    random = np.random.default_rng(seed)
    order = random.permutation(len(groups))
    place = random.permutation(count)[groups[order]]
    reason = f"by group, so that the rate holds for new groups; there are {count:,}"
    if count >= CROSS_FIT_BELOW and needed <= count // 2:
        held = place < held_out_size(count, needed)
        return Split(order[~held], order[held][: max(needed, MAX_CALIBRATION_ROWS)], (), reason, groups)
    parts = [place % FOLDS == fold for fold in range(min(FOLDS, count))]
    folds = [_fold(order[~part], order[part], needed, groups) for part in parts]
    return Split(order, order[:0], folds, reason, groups)


def split_in_time(progress: np.ndarray, rate: float | None, seed: int) -> Split:
    """For rows that resemble those beside them. `progress` runs from 0 to 1 through their time."""
    needed = check_size(len(progress), rate)
    order = np.random.default_rng(seed).permutation(len(progress))
    blocks = (progress * max(TIME_BLOCKS, len(progress) // 1000)).astype(np.int64)

    def folds_until(end: float) -> list[Split]:
        rows = order[progress[order] < end]
        place, gap = progress[rows] / end * TIME_FOLDS, TIME_GAP * TIME_FOLDS
        return [
            _fold(rows[(place < k - gap) | (place >= k + 1 + gap)], rows[place // 1 == k], needed, blocks)
            for k in range(TIME_FOLDS)
        ]

    earlier = folds_until(1 - 1 / TIME_FOLDS - TIME_GAP)
    return Split(order, order[:0], folds_until(1), "in stretches of time", blocks, earlier, progress)


def allow_for_new_groups(scores: np.ndarray, groups: np.ndarray, in_time: bool = False) -> np.ndarray:
    """The calibration scores, with those of the highest group raised to where the next record should lie.

    Among 20 groups, a new one outscores them all once in 21 times, however many rows each has. In an
    exponential tail, it does so by as much as the top groups exceed the one below them.
    """
    owners = np.unique(groups, return_inverse=True)[1]
    levels = np.bincount(owners, scores) / np.bincount(owners)
    top = np.sort(levels)[-max(2, len(levels) // 4 + 1) :]
    excess = (top[1:] - top[0]).sum() / max(1, len(top) - 1)
    if in_time:
        excess += min(2 * excess, MOST_TIME_EXCESS)
    return scores + excess * (owners == levels.argmax())


def _fold(
    fitting: np.ndarray, held_out: np.ndarray, needed: int = 0, groups: np.ndarray | None = None
) -> Split:
    if groups is not None:
        fitting, held_out = (
            fitting[:MAX_FOLD_ROWS],
            held_out[: max(needed, MAX_CALIBRATION_ROWS // TIME_FOLDS)],
        )
    return Split(fitting, held_out, groups=groups)


def check_size(count: int, rate: float | None) -> int:
    """The calibration rows that the rate needs."""
    if count < LEAST_ROWS:
        raise InputError(f"training needs at least {LEAST_ROWS} rows, but there are n_samples = {count}")
    needed = rows_needed(DEFAULT_RATE if rate is None else rate)
    if rate is not None and needed > count:
        raise InputError(
            f"a false-alarm rate of {rate:g} needs at least {needed} rows, but there are {count}, "
            f"which support {1 / (count + 1):.3g} or more"
        )
    return needed
