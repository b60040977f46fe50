"""From rows with times to the model's rows, each of which carries its own past.

A reading is a row's cells, then its time, then the code of its series. A window is a reading followed by the
ones before it, the newest first. Where there is none, as before the start or in a pause, the slot is all NaN.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from flowgauge.models.schema import LazyRows

TIME, CODE = -2, -1  # places in a reading
BATCH_VALUES = 2**20


def window_sizes(history_rows: int) -> list[int]:
    """The lengths over which the score looks, the row itself included."""
    return [1, max(1, history_rows // 8), max(1, history_rows // 2), history_rows]


class Readings(NamedTuple):
    values: np.ndarray  # [rows, cells + 2]
    keys: np.ndarray | None  # the name of each row's series, or None if there is only one

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        own_keys = [part.keys for part in parts if part.keys is not None]
        keys = np.concatenate(own_keys) if own_keys else None
        return cls(np.concatenate([part.values for part in parts]), keys)

    def take(self, rows: np.ndarray) -> "Readings":
        return Readings(self.values[rows], None if self.keys is None else self.keys[rows])

    def groups(self) -> np.ndarray:
        """The series of each row, numbered from 0."""
        return np.zeros(len(self.values), np.int64) if self.keys is None else pd.factorize(self.keys)[0]

    def order(self) -> np.ndarray:
        """Row numbers by series, then by time. Rows with the same time stay in the order they came in."""
        return np.lexsort((self.values[:, TIME], self.groups()))

    def latest(self, count: int) -> "Readings":
        """The last `count` rows of each series, in order."""
        order = self.order()
        groups = self.groups()[order]
        return self.take(order[groups.searchsorted(groups, "right") - np.arange(len(order)) <= count])


@dataclass(frozen=True)
class Pace:
    """How often readings come, by the code of their series. Code 0 stands for any other series."""

    steps: list[float]  # the usual time between two
    pauses: list[float]  # after a longer time than this, some are taken to be missing

    def slots(self, readings: Readings, size: int) -> np.ndarray:
        """Each reading's place on one axis, with empty slots for pauses and `size` between two series."""
        values = readings.values
        if not len(values):
            return np.empty(0, np.int64)
        elapsed = values[1:, TIME] - values[:-1, TIME]
        if readings.keys is None or (readings.keys == readings.keys[0]).all():
            pause = self.pauses[int(values[0, CODE])]
            if not np.count_nonzero((elapsed < 0) | (elapsed > pause)):  # as nearly every request is
                return np.arange(size, size + len(values))
        order = readings.order()
        codes, elapsed = values[order[1:], CODE].astype(np.int64), np.diff(values[order, TIME])
        steps = np.rint(elapsed / np.take(self.steps, codes)).clip(1, size)
        steps[elapsed <= np.take(self.pauses, codes)] = 1
        steps[np.diff(readings.groups()[order]) != 0] = size
        slots = np.empty(len(values), np.int64)
        slots[order] = np.concatenate([[size], steps]).cumsum()
        return slots


class Windows(LazyRows):
    """The windows of `size` readings that end at each of `slots`. Few rows are given as a plain array."""

    def __init__(self, values: np.ndarray, row_at: np.ndarray, slots: np.ndarray, size: int) -> None:
        self._values, self._row_at, self.slots, self._size = values, row_at, slots, size
        self.shape = len(slots), size * values.shape[1]
        self._batch_rows = max(64, BATCH_VALUES // self.shape[1])

    @classmethod
    def of(cls, readings: Readings, pace: Pace, size: int) -> Self:
        slots, (count, width) = pace.slots(readings, size), readings.values.shape
        row_at = np.full(slots.max(initial=0) + 1, count)
        row_at[slots] = np.arange(count)
        return cls(np.concatenate([readings.values, np.full((1, width), np.nan)]), row_at, slots, size)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows, cells = index
            if np.max(np.arange(self.shape[1])[cells]) < self._values.shape[1]:  # of the newest reading only
                places = self._row_at[self.slots[rows]]
                return self._values[places][..., cells]
            return self._gather(self.slots[rows])[..., cells]
        slots = self.slots[index]
        if slots.size > self._batch_rows:
            return Windows(self._values, self._row_at, slots, self._size)
        return self._gather(slots)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._gather(self.slots)

    def batches(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self), self._batch_rows):
            yield self._gather(self.slots[start : start + self._batch_rows])

    def _gather(self, slots: np.ndarray) -> np.ndarray:
        rows = self._row_at[slots[..., None] - np.arange(self._size)]
        return self._values.take(rows, axis=0).reshape(*slots.shape, self.shape[1])
