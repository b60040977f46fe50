"""The little that a report needs from the training rows. It goes in the manifest, and holds no cell."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from flowgauge.models.table.column import Column

UNUSUAL_ROWS = 10
WORK = 4e9  # rows times weights: a few tenths of a second
ROW_OVERHEAD = 250_000  # what a row costs in even the smallest model, in weights
SCREENED_CELLS = 500_000  # at a time


def affordable_rows(module: nn.Module) -> int:
    """How many rows a report may put through the module. Never by the clock: runs must repeat."""
    weights = sum(tensor.numel() for tensor in module.state_dict().values())
    return max(100, int(WORK / (weights + ROW_OVERHEAD)))


def summarise_table(
    module: nn.Module,
    columns: list[Column],
    rows: np.ndarray,
    numbers: np.ndarray,
    scores: np.ndarray,
    score: Callable[[np.ndarray], np.ndarray],
) -> dict[str, Any]:
    """The most unusual rows. `numbers` and `scores` are the calibration rows'.

    The other rows are scored too: all of them, or those with the most extreme cells.
    """
    is_other = np.ones(len(rows), dtype=bool)
    is_other[numbers] = False
    others, affordable = np.flatnonzero(is_other), affordable_rows(module)
    if len(others) > affordable:
        others = others[np.argpartition(-_extremity(columns, rows)[others], affordable)[:affordable]]
    all_scores = np.r_[scores, score(rows[others])] if len(others) else scores
    return most_unusual(np.r_[numbers, others], all_scores, len(numbers))


def most_unusual(numbers: np.ndarray, scores: np.ndarray, calibrating: int) -> dict[str, Any]:
    return {
        "scored_rows": len(numbers),
        "unusual": [
            {"row": int(numbers[at]) + 1, "score": float(scores[at]), "fitted": bool(at >= calibrating)}
            for at in np.argsort(-scores, kind="stable")[:UNUSUAL_ROWS]
        ],
    }


def _extremity(columns: list[Column], rows: np.ndarray) -> np.ndarray:
    """How far each row's farthest number lies outside the bulk of its column, in widths of that bulk."""
    bulk = np.array([(c.edges[1], c.edges[-2]) if len(c.edges) > 3 else (np.nan, np.nan) for c in columns])
    low, high = bulk.T
    middle, width = bulk.mean(1), (high - low).clip(min=1e-300)
    with np.errstate(over="ignore"):
        parts = [
            np.fmax.reduce(np.abs(part - middle) / width, axis=1, initial=0.0)
            for part in np.array_split(rows, 1 + rows.size // SCREENED_CELLS)
        ]
    return np.concatenate(parts)
