"""Conformal p-values: how a score ranks among those of normal rows that the model never saw."""

import math
from typing import Any, NamedTuple

import numpy as np

from flowgauge.models.array_passes import count_below
from flowgauge.models.errors import InputError
from flowgauge.models.manifest import CalibrationEntry

DEFAULT_RATE = 0.01
ROUNDING = 2e-5  # of a score; about what float32 sums differ by between engines


class Verdicts(NamedTuple):
    """The four outputs, each with one entry for each row."""

    log_prob: np.ndarray
    score: np.ndarray
    p_value: np.ndarray
    is_ood: np.ndarray


def rows_needed(rate: float) -> int:
    """The fewest calibration rows whose smallest p-value, 1 / (n + 1), reaches `rate`."""
    if not 1e-300 < rate < 1:
        raise InputError(f"the false-alarm rate must lie between 0 and 1, not {rate}")
    return math.ceil(1 / rate * (1 - 1e-12)) - 1


class Calibration:
    def __init__(self, scores: np.ndarray, false_alarm_rate: float | None, method: str) -> None:
        self.scores = np.sort(scores)
        self.size = len(scores)
        self.method = method
        self._p_values = np.arange(self.size + 1, 0, -1) / (self.size + 1)
        if false_alarm_rate is None:
            false_alarm_rate = max(DEFAULT_RATE, 1 / (self.size + 1))
        self.check_rate(false_alarm_rate)
        self.false_alarm_rate = false_alarm_rate

    @classmethod
    def fit(cls, scores: np.ndarray, false_alarm_rate: float | None, method: str) -> "Calibration":
        # Raised past rounding, a score still ties with itself on another engine or in another batch.
        return cls(scores + ROUNDING * (1 + np.abs(scores)), false_alarm_rate, method)

    def check_rate(self, rate: float) -> None:
        needed = rows_needed(rate)
        if needed > self.size:
            raise InputError(
                f"a false-alarm rate of {rate:g} needs {needed} calibration rows, but this model has "
                f"{self.size}, which support {1 / (self.size + 1):.3g} or more"
            )

    def p_values(self, scores: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """(1 + calibration scores at least as high) / (n + 1). Only segments need the `rows`."""
        return self._p_values[count_below(self.scores, scores)]

    def is_ood(self, p_values: np.ndarray, rate: float | None = None) -> np.ndarray:
        """The verdicts at `rate`, or at the model's own."""
        if rate is None:
            return p_values <= self.false_alarm_rate
        self.check_rate(rate)
        return p_values <= rate

    def threshold(self, rate: float | None = None) -> float:
        """The highest score that is not flagged at `rate`, or at the model's own."""
        return float(self.scores[np.count_nonzero(~self.is_ood(self._p_values, rate)) - 1])

    def threshold_shifts(self, rows: np.ndarray) -> np.ndarray | float:
        """How far these rows' own thresholds lie above the one of all rows, at the model's own rate."""
        return 0.0

    def describe(self) -> dict[str, Any]:
        rate, threshold = self.false_alarm_rate, self.threshold()
        return {"method": self.method, "rows": self.size, "false_alarm_rate": rate, "threshold": threshold}

    def to_manifest(self) -> CalibrationEntry:
        rate, scores = self.false_alarm_rate, self.scores.tolist()
        return CalibrationEntry(method=self.method, rows=self.size, false_alarm_rate=rate, scores=scores)

    @classmethod
    def from_manifest(cls, entry: CalibrationEntry) -> "Calibration":
        whole = cls(np.array(entry["scores"], dtype=np.float64), entry["false_alarm_rate"], entry["method"])
        if "segments" not in entry:
            return whole
        return SegmentedCalibration(whole, entry["segment_column"], np.array(entry["segments"]))


class SegmentedCalibration(Calibration):
    """A score is ranked among those of its own segment, which is its row's category in one column.

    Past a segment's highest score the rank among all takes over, so a small segment can still raise an alarm.
    """

    def __init__(self, whole: Calibration, column: int, segments: np.ndarray) -> None:
        super().__init__(whole.scores, whole.false_alarm_rate, whole.method)
        self.column, self.segments = column, segments
        # Sorted by segment and then by rank, so that one search serves rows of all segments.
        self._keys = np.sort(segments * self.size + np.arange(self.size))

    @classmethod
    def split(cls, whole: Calibration, column: int, rows: np.ndarray) -> "SegmentedCalibration":
        """`rows` are the calibration rows in the order of their scores."""
        return cls(whole, column, _segments(rows[:, column]))

    def _bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row, its segment's least key, and where that segment starts and ends among the keys."""
        least = _segments(rows[:, self.column]) * self.size
        return least, self._keys.searchsorted(least), self._keys.searchsorted(least + self.size)

    def p_values(self, scores: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        overall = super().p_values(scores)
        if rows is None:
            return overall
        least, start, end = self._bounds(rows)
        higher = end - self._keys.searchsorted(least + self.scores.searchsorted(scores))
        own = (1 + higher) / (1 + end - start)
        return np.where(higher > 0, own, np.minimum(own, overall))

    def threshold_shifts(self, rows: np.ndarray) -> np.ndarray:
        least, start, end = self._bounds(rows)
        allowed = np.floor(self.false_alarm_rate * (1 + end - start) * (1 + 1e-12)).astype(np.int64)
        at = (end - np.maximum(allowed, 1)).clip(min=0)
        own = np.where(end > start, self.scores[(self._keys[at] - least) % self.size], -np.inf)
        shifts = own - self.threshold()
        return np.where(allowed > 0, shifts, np.maximum(shifts, 0))

    def to_manifest(self) -> CalibrationEntry:
        return {**super().to_manifest(), "segment_column": self.column, "segments": self.segments.tolist()}


def _segments(cells: np.ndarray) -> np.ndarray:
    return np.nan_to_num(cells, nan=-1).astype(np.int64)  # gaps are a segment too
