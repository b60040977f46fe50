"""Reasons: which single cell, changed to a value that fits the rest, would make a row most normal."""

from typing import TYPE_CHECKING, Any

import numpy as np

from flowgauge.models.schema import Evaluate, Reasons
from flowgauge.models.table.column import Column

if TYPE_CHECKING:
    from flowgauge.models.table.schema import TableSchema

# Every column is first tried at its commonest levels and a few quantiles; at fewer in a wide table, where the
# work grows with the square of the width.
SCREENING_LEVELS = 4
SCREENING_SHARES = (0.2, 0.4, 0.6, 0.8)
WIDE_COLUMNS, WIDE_SHARES = 128, (0.5,)
FINALISTS = 12  # the columns that are then searched in full
FINE_VALUES = 8
CELLS_PER_CALL = 2_000_000


def explain_rows(schema: "TableSchema", evaluate: Evaluate, rows: np.ndarray, top: int) -> list[Reasons]:
    """A reason gives the column, its value, the expected value, and the fall in score that would bring."""
    usual = [column.usual_values() for column in schema.columns]
    shares = np.array(SCREENING_SHARES if schema.width <= WIDE_COLUMNS else WIDE_SHARES)
    screening = [_screening_values(*pair, shares) for pair in zip(schema.columns, usual, strict=True)]
    explanations = []
    for row, score in zip(rows.astype(np.float64), evaluate(rows)[1], strict=True):
        search = _Search(evaluate, row, score)
        search.attempt(dict(enumerate(screening)))
        finalists = search.ranking()[: max(top, FINALISTS)]
        search.attempt({index: usual[index] for index in finalists})
        search.attempt({index: _around(schema.columns[index], search.best[index]) for index in finalists})
        explanations.append(
            [
                {
                    "column": schema.names[index],
                    "value": _shown(schema, index, row[index]),
                    "expected": _shown(schema, index, search.best[index]),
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
        self.row = row
        self.best = row.copy()
        self.scores = np.full(len(row), score)

    def attempt(self, values_by_column: dict[int, np.ndarray]) -> None:
        columns = np.repeat(list(values_by_column), [len(values) for values in values_by_column.values()])
        values = np.concatenate(list(values_by_column.values()))
        size = max(1, CELLS_PER_CALL // len(self.row))
        for start in range(0, len(values), size):
            changed, tried = columns[start : start + size], values[start : start + size]
            rows = np.tile(self.row, (len(tried), 1))
            rows[np.arange(len(tried)), changed] = tried
            for column, value, score in zip(changed, tried, self.evaluate(rows)[1], strict=True):
                if score < self.scores[column]:
                    self.scores[column], self.best[column] = score, value

    def ranking(self) -> list[int]:
        return np.argsort(self.scores, kind="stable").tolist()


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


def _shown(schema: "TableSchema", index: int, value: float) -> Any:
    return schema.formats[index].write(np.array([value])).tolist()[0]
