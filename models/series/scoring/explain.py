"""Reasons: which columns a window's score comes from, and what has changed in each."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowgauge.models.schema import Reasons
from flowgauge.models.series.channels import channels_of
from flowgauge.models.series.scoring.scorer import VIEWS
from flowgauge.models.series.scoring.statistics import (
    CHANGE,
    DEVIATION,
    ERROR,
    ERROR_SIZE,
    LEVEL,
    REPEATS,
    STEP,
)
from flowgauge.models.series.windows import window_sizes
from flowgauge.models.table.column import Column

if TYPE_CHECKING:
    from flowgauge.models.series.schema import SeriesSchema

CLEAR = 3.0  # spreads; a feature this far off can name the change
# A jump is an error of this many spreads, with this share of the squared errors in the short window.
JUMP, JUMP_SHARE = 2.0, 0.5


class Evidence(NamedTuple):
    """What the module's `evidence` gives. All have a first axis of rows, which is not shown here."""

    parts: np.ndarray  # [views, lengths]: what each adds to the score
    sizes: np.ndarray  # [features, channels, lengths]: how far each is off, in its spreads
    shifts: np.ndarray  # the same in its own units
    squares: np.ndarray  # [channels, lengths]: the squared distance to the nearest training window
    errors: np.ndarray  # [channels, slots]
    expected: np.ndarray  # [channels, 2]: the forecast and the usual level, in the user's units


def explain_windows(
    schema: "SeriesSchema", windows: np.ndarray, outputs: Sequence[np.ndarray], top: int
) -> list[Reasons]:
    """A reason gives the column, its value, the expected value, its part of the score, what has changed,
    and over how many rows."""
    evidence, lengths = Evidence(*outputs), window_sizes(schema.history_rows)
    owners = np.array([index for index, _ in channels_of(schema.columns)])
    by_channel = _by_channel(evidence, lengths)
    novel = np.stack([_is_novel(column, windows[:, at]) for at, column in enumerate(schema.columns)], 1)
    contributions = np.add.reduceat(by_channel, np.unique(owners, return_index=True)[1], axis=1)
    contributions += 2 * novel / novel.sum(1, keepdims=True).clip(min=1)

    def reason(row: int, index: int) -> dict[str, Any]:
        column, cells = schema.columns[index], windows[row, index :: schema.reading_width]
        channel = int(np.argmax(np.where(owners == index, by_channel[row], -1)))
        own = Evidence(*(part[row] for part in evidence))
        if novel[row, index]:
            change, rows = "missing" if np.isnan(cells[0]) else "new value", 1
        else:
            change, rows = _change(own, channel, cells, lengths, column.continuous)
        expected = own.expected[channel, int(change.startswith("level"))]
        if not column.continuous:
            expected = column.usual_values()[0]
        elif column.decimals is not None:
            expected = round(expected, column.decimals)
        return {
            "column": column.field,
            "value": schema.table.show(index, cells[0]),
            "expected": schema.table.show(index, expected),
            "contribution": float(contributions[row, index]),
            "change": change,
            "rows": rows,
        }

    ranking = np.argsort(-contributions, axis=1, kind="stable")[:, :top]
    return [[reason(row, index) for index in indices] for row, indices in enumerate(ranking.tolist())]


def _by_channel(evidence: Evidence, lengths: list[int]) -> np.ndarray:
    """Each view's part of the score, shared out among the channels that cause it."""
    errors = np.square(evidence.errors, dtype=np.float64)
    surprise = np.stack([errors[..., :length].sum(2) for length in lengths], 2)
    sizes = np.abs(evidence.sizes, dtype=np.float64)
    worst = sizes[:, : REPEATS + 1] ** 4  # such a view takes only the largest
    causes = np.concatenate([np.stack([evidence.squares, surprise], 1), worst], 1)
    if evidence.parts.shape[1] == len(VIEWS):  # a model of format 2 has only the views above
        later = [sizes[:, LEVEL] ** 2, evidence.sizes[:, ERROR_SIZE].clip(min=0) ** 4, sizes[:, CHANGE]]
        causes = np.concatenate([causes, np.stack(later, 1)], 1)
    causes += 1e-30
    return (causes / causes.sum(2, keepdims=True) * evidence.parts[:, :, None]).sum((1, 3))


def _is_novel(column: Column, values: np.ndarray) -> np.ndarray:
    is_new = (column.level_of(values) < 0) & (not column.continuous)
    return np.where(np.isnan(values), not column.missing, is_new)


def _change(
    evidence: Evidence, channel: int, cells: np.ndarray, lengths: list[int], is_number: bool
) -> tuple[str, int]:
    sizes, errors = evidence.sizes[:, channel], evidence.errors[channel, : lengths[1]]
    unchanged = int(np.argmin(np.append(cells == cells[0], False)))
    if unchanged > 2 and sizes[REPEATS, 1:].max() > CLEAR:
        return "stuck", unchanged
    if not is_number:
        return "changed pattern" if np.abs(sizes).max() > CLEAR else "unusual combination", lengths[1]
    if abs(sizes[ERROR, 0]) > JUMP and errors[0] ** 2 >= JUMP_SHARE * (errors**2).sum():
        return "jump up" if errors[0] > 0 else "jump down", 1
    # Errors with one sign mean a new level too. Noise moves both, so they must stand out from that noise.
    level = np.where(np.abs(sizes[LEVEL]) > np.abs(sizes[ERROR]), sizes[LEVEL], sizes[ERROR])
    level /= np.exp(2 * evidence.shifts[STEP, channel].clip(min=0))
    misses = [np.sqrt(np.mean(evidence.errors[channel, :length] ** 2)) for length in lengths]
    candidates = {
        "level up": level,
        "level down": -level,
        "noisy": sizes[STEP],
        "quiet": -sizes[STEP],
        "changed pattern": np.maximum(np.abs(sizes[DEVIATION]) / 2, misses),  # which all the others raise too
    }
    change = max(candidates, key=lambda name: candidates[name][1:].max())
    length = lengths[1 + int(candidates[change][1:].argmax())]
    return change if np.abs(sizes[:, 1:]).max() > CLEAR else "unusual combination", length
