"""Reasons: which cells, changed to values that fit the rest, would make a row most normal."""

from typing import TYPE_CHECKING

import numpy as np

from flowgauge.models.schema import Evaluate, Reasons
from flowgauge.models.table.column import Column

if TYPE_CHECKING:
    from flowgauge.models.table.schema import TableSchema

# Every column is first tried at its commonest levels and a few quantiles; at fewer in a wide table, where the
# work grows with the square of the width. `benchmarks.reasons` checks these numbers on seven tables.
SCREENING_LEVELS = 4
SCREENING_SHARES = (0.2, 0.4, 0.6, 0.8)
WIDE_COLUMNS, WIDE_SHARES = 128, (0.5,)
FINALISTS = 12  # the columns that are then searched in full
FINE_VALUES = 8
MOST_WRONG_CELLS = 24  # that are mended together
ENOUGH = 0.9  # of the fall in score that mending more cells would bring
CELLS_PER_CALL = 2_000_000


def explain_rows(schema: "TableSchema", evaluate: Evaluate, rows: np.ndarray, top: int) -> list[Reasons]:
    """A reason gives the column, its value, the expected value, and the fall in score that would bring."""
    usual = [column.usual_values() for column in schema.columns]
    shares = np.array(SCREENING_SHARES if schema.width <= WIDE_COLUMNS else WIDE_SHARES)
    screening = [_screening_values(*pair, shares) for pair in zip(schema.columns, usual, strict=True)]
    typical = np.array([_typical(*pair) for pair in zip(schema.columns, usual, strict=True)])
    explanations = []
    for row, score in zip(rows.astype(np.float64), evaluate(rows)[1], strict=True):
        search = _Search(evaluate, row, score)
        search.attempt(dict(enumerate(screening)))
        finalists = search.ranking()[: max(top, FINALISTS)]
        search.attempt({index: usual[index] for index in finalists})
        search.attempt({index: _around(schema.columns[index], search.best[index]) for index in finalists})
        if search.scores.min() > 0:  # no single change makes the row normal
            search.mend_together(typical, usual)
        explanations.append(
            [
                {
                    "column": schema.columns[index].field,
                    "value": schema.show(index, row[index]),
                    "expected": schema.show(index, search.best[index]),
                    "contribution": float(score - search.scores[index]),
                }
                for index in search.ranking()[:top]
            ]
        )
    return explanations


class _Search:
    """For each column of one row, the value with the lowest score so far."""

    def __init__(self, evaluate: Evaluate, row: np.ndarray, score: float) -> None:
        self.evaluate = evaluate
        self.row, self.score = row, score
        self.best = row.copy()
        self.scores = np.full(len(row), score)

    def attempt(self, values_by_column: dict[int, np.ndarray]) -> None:
        columns = np.repeat(list(values_by_column), [len(values) for values in values_by_column.values()])
        values = np.concatenate(list(values_by_column.values()))
        for column, value, score in zip(
            columns, values, self._scores_with(self.row, columns, values), strict=True
        ):
            if score < self.scores[column]:
                self.scores[column], self.best[column] = score, value

    def mend_together(self, typical: np.ndarray, usual: list[np.ndarray]) -> None:
        """Several wrong cells hide one another. So mend them all, and blame each for what it alone undoes."""
        everywhere = np.arange(len(self.row))
        alone = self._scores_with(typical, everywhere, self.row)
        suspects = np.argsort(-alone, kind="stable")[:MOST_WRONG_CELLS]
        changed = np.zeros((len(suspects), len(self.row)), dtype=bool)
        changed[:, suspects] = np.tri(len(suspects), dtype=bool)
        falls = self.score - self.evaluate(np.where(changed, typical, self.row))[1]
        count = 1 + int(np.argmax(falls >= ENOUGH * falls.max()))
        wrong, mended = suspects[:count], np.where(changed[count - 1], typical, self.row)
        for column in wrong:
            values = np.r_[mended[column], usual[column]]
            scores = self._scores_with(mended, np.full(len(values), column), values)
            mended[column], lowest = values[scores.argmin()], scores.min()
        if count > 1 and lowest < self.scores.min():
            undone = self._scores_with(mended, wrong, self.row[wrong]) - lowest
            self.scores[:], self.best = self.score, mended
            self.scores[wrong] -= np.maximum(undone, 0)

    def _scores_with(self, row: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The scores of `row` with one cell changed at a time."""
        size, scores = max(1, CELLS_PER_CALL // len(row)), [np.empty(0)]
        for start in range(0, len(values), size):
            rows = np.tile(row, (len(values[start : start + size]), 1))
            rows[np.arange(len(rows)), columns[start : start + size]] = values[start : start + size]
            scores.append(self.evaluate(rows)[1])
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
