"""Reasons: which cells, changed to values that fit the rest, would make a row most normal."""

from typing import TYPE_CHECKING

import numpy as np

from flowgauge.models.schema import Reasons, Score
from flowgauge.models.table.column import Column

if TYPE_CHECKING:
    from flowgauge.models.table.schema import TableSchema

# Every suspect is first tried at its commonest levels and a few quantiles. `benchmarks.reasons` checks these
# numbers on nine tables.
SCREENING_LEVELS = 4
SCREENING_SHARES = (0.15, 0.5, 0.85)
FINALISTS = 4  # the columns that are then tried at all their usual values
CLOSE_SUSPECTS, FINE_VALUES = 3, 8
# In a wide table the work would grow with the square of the width, so fewer values and columns are tried.
WIDE_COLUMNS, WIDE_SHARES = 128, (0.5,)
REMOTE_SUSPECTS, TELLING_SUSPECTS, NUDGE = 128, 32, 0.001  # the last is a share of the column's range
MOST_WRONG_CELLS = 24  # that are mended together
ENOUGH = 0.9  # of the fall in score that mending more cells would bring
CELLS_PER_CALL = 2_000_000


class Explainer:
    """Holds the values to try in each column of a schema."""

    def __init__(self, schema: "TableSchema") -> None:
        self.schema = schema
        self.usual = [column.usual_values() for column in schema.columns]
        shares = np.array(SCREENING_SHARES if schema.width <= WIDE_COLUMNS else WIDE_SHARES)
        pairs = list(zip(schema.columns, self.usual, strict=True))
        self.screening = [_screening_values(*pair, shares) for pair in pairs]
        self.typical = np.array([_typical(*pair) for pair in pairs])
        self.spread = np.array([np.ptp(column.levels + column.edges or [0.0]) for column in schema.columns])
        self.are_amounts = np.array([column.continuous for column in schema.columns])

    def explain(self, scores_of: Score, rows: np.ndarray, top: int) -> list[Reasons]:
        """A reason gives the column, its value, the expected value, and the fall in score that brings."""
        pairs = zip(rows.astype(np.float64), scores_of(rows), strict=True)
        return [self._reasons(_Search(scores_of, row, score), top) for row, score in pairs]

    def _reasons(self, search: "_Search", top: int) -> Reasons:
        columns, row = self.schema.columns, search.row
        telling = self._telling(search)
        suspects = np.union1d(self._remote(row)[: max(top, REMOTE_SUSPECTS)], telling[:TELLING_SUSPECTS])
        trials = {index: self.screening[index] for index in suspects}
        for index in telling[:CLOSE_SUSPECTS]:  # a tight relation is mended only by a value close by
            more = self.usual[index] if len(row) > WIDE_COLUMNS else trials[index]
            trials[index] = np.r_[more, _around(columns[index], row[index])]
        search.attempt(trials)
        search.attempt({index: self.usual[index] for index in search.ranking()[: max(top, FINALISTS)]})
        search.attempt(
            {index: _around(columns[index], search.best[index]) for index in search.ranking()[:top]}
        )
        if search.scores.min() > 0:  # no single change makes the row normal
            search.mend_together(suspects, self.typical, self.usual)
        return [
            {
                "column": columns[index].field,
                "value": self.schema.show(index, row[index]),
                "expected": self.schema.show(index, search.best[index]),
                "contribution": float(search.score - search.scores[index]),
            }
            for index in search.ranking()[:top]
        ]

    def _telling(self, search: "_Search") -> np.ndarray:
        """The columns, first those that move the score most when their value is nudged.

        Those of a wide table are laid out in a square and nudged a line at a time: a culprit moves both its
        lines.
        """
        row, places = search.row, np.arange(len(search.row))
        with np.errstate(all="ignore"):
            nudged = row + NUDGE * np.copysign(self.spread, self.typical - row)
        nudged = np.where(self.are_amounts & np.isfinite(nudged), nudged, row)
        side = int(np.ceil(np.sqrt(len(row))))
        lines = np.stack([places // side, side + places % side]) if len(row) > WIDE_COLUMNS else places[None]
        changed = (lines == np.arange(lines.max() + 1)[:, None, None]).any(1)
        moves = np.abs(search.scores_of(np.where(changed, nudged, row)) - search.score)
        return np.argsort(-moves[lines].min(0), kind="stable")

    def _remote(self, row: np.ndarray) -> np.ndarray:
        """The columns, first those whose value is farthest from typical. A changed category counts as far."""
        with np.errstate(all="ignore"):
            distances = np.where(
                self.are_amounts, np.abs(row - self.typical) / self.spread, row != self.typical
            )
        distances[np.isnan(row) & np.isnan(self.typical)] = 0
        return np.argsort(-np.nan_to_num(distances, nan=np.inf), kind="stable")


class _Search:
    """For each column of one row, the value with the lowest score so far."""

    def __init__(self, scores_of: Score, row: np.ndarray, score: float) -> None:
        self.scores_of = scores_of
        self.row, self.score = row, score
        self.best = row.copy()
        self.scores = np.full(len(row), score)

    def attempt(self, values_by_column: dict[int, np.ndarray]) -> None:
        columns = np.repeat(list(values_by_column), [len(values) for values in values_by_column.values()])
        values = np.concatenate(list(values_by_column.values()))
        scores = self._scores_with(self.row, columns, values)
        order = np.lexsort((scores, columns))
        lowest = order[np.diff(columns[order], prepend=-1) > 0]
        better = lowest[scores[lowest] < self.scores[columns[lowest]]]
        self.scores[columns[better]], self.best[columns[better]] = scores[better], values[better]

    def mend_together(self, suspects: np.ndarray, typical: np.ndarray, usual: list[np.ndarray]) -> None:
        """Several wrong cells hide one another. So mend them all, and blame each for what it alone undoes."""
        alone = self._scores_with(typical, suspects, self.row[suspects])
        suspects = suspects[np.argsort(-alone, kind="stable")[:MOST_WRONG_CELLS]]
        changed = np.zeros((len(suspects), len(self.row)), dtype=bool)
        changed[:, suspects] = np.tri(len(suspects), dtype=bool)
        falls = self.score - self.scores_of(np.where(changed, typical, self.row))
        count = 1 + int(np.argmax(falls >= ENOUGH * falls.max()))
        if count == 1:
            return
        wrong, mended = suspects[:count], np.where(changed[count - 1], typical, self.row)
        for column in wrong[:FINALISTS]:
            values = np.r_[mended[column], usual[column]]
            scores = self._scores_with(mended, np.full(len(values), column), values)
            mended[column], lowest = values[scores.argmin()], scores.min()
        if lowest < self.scores.min():
            undone = self._scores_with(mended, wrong, self.row[wrong]) - lowest
            self.scores[:], self.best = self.score, mended
            self.scores[wrong] -= np.maximum(undone, 0)

    def _scores_with(self, row: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The scores of `row` with one cell changed at a time."""
        size, scores = max(1, CELLS_PER_CALL // len(row)), [np.empty(0)]
        for start in range(0, len(values), size):
            rows = np.tile(row, (len(values[start : start + size]), 1))
            rows[np.arange(len(rows)), columns[start : start + size]] = values[start : start + size]
            scores.append(self.scores_of(rows))
        return np.concatenate(scores)

    def ranking(self) -> list[int]:
        return np.argsort(self.scores, kind="stable").tolist()


def _typical(column: Column, usual: np.ndarray) -> float:
    """The commonest level or a gap, or the median if other numbers are commoner."""
    outcomes = column.counts[: 1 + len(column.levels)]
    if column.edges and sum(column.counts) - sum(outcomes) >= max(outcomes):
        return column.edges[len(column.edges) // 2]
    return np.nan if np.argmax(outcomes) == 0 else usual[0]


def _screening_values(column: Column, usual: np.ndarray, shares: np.ndarray) -> np.ndarray:
    count = len(column.edges)
    quantiles = np.interp(shares * (count - 1), np.arange(count), column.edges) if count else np.empty(0)
    return np.concatenate(
        [usual[: min(len(column.levels), SCREENING_LEVELS)], quantiles, [np.nan] * column.missing]
    )


def _around(column: Column, value: float) -> np.ndarray:
    """Values between the quantiles on either side of `value`."""
    if not column.edges or np.isnan(value):
        return np.empty(0)
    edges = np.array(column.edges)
    below, above = edges[edges < value], edges[edges > value]
    values = np.linspace(
        below[-1] if len(below) else edges[0], above[0] if len(above) else edges[-1], FINE_VALUES + 2
    )
    return np.unique(values[1:-1] if column.decimals is None else values.round(column.decimals))
