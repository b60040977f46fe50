"""Has a whole batch moved away from the training rows, and in which columns?"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.stats import hypergeom

from flowgauge.models.errors import InputError
from flowgauge.models.judge import Judge
from flowgauge.models.table.column import Column

# Shares of the calibration rows. The models of folds agree with the final one in the tail, not in the bulk.
TAIL_CUTS, BULK_CUTS = (0.001, 0.01, 0.05, 0.1), (0.25, 0.5)
BARELY = 12  # rows; a category with more owes its place in the model to no luck


def measure_drift(model: Judge, batches: Iterable[np.ndarray], rate: float = 0.01) -> dict[str, Any]:
    """Compare each column's histogram with the fitting rows', and the scores with the calibration rows'.

    After a recalibration, its rows stand in for the fitting rows too.
    Every comparison is Fisher's exact test. Half of `rate` goes to the scores and half to the columns, each
    half shared out by Bonferroni's rule, so an unshifted batch is called drifted at no more than `rate`.
    """
    if not 0 < rate < 1:
        raise InputError(f"the false-alarm rate must lie between 0 and 1, not {rate}")
    if model.schema.history_rows:
        raise InputError(
            "drift takes rows as independent, which those of a time series are not; "
            "flowgauge score --events lists the stretches that have changed"
        )
    calibration, columns = model.calibration, model.usual_columns()
    histograms = [np.zeros(len(column.counts), dtype=np.int64) for column in columns]
    shares = TAIL_CUTS if calibration.method == "cross-fitted" else (*TAIL_CUTS, *BULK_CUTS)
    ranks = np.unique(np.ceil(np.multiply(shares, calibration.size)).astype(int))
    cuts = calibration.scores[-ranks]
    above, flagged, count = np.zeros(len(cuts), dtype=np.int64), 0, 0
    for rows in batches:
        verdicts = model.judge(rows)
        above += (verdicts.score[:, None] > cuts).sum(0)
        flagged += int(verdicts.is_ood.sum())
        count += len(rows)
        for index, column in enumerate(columns):
            histograms[index] += column.histogram(_on_edges(column, rows[:, index]))

    if not count:
        raise InputError("there are no rows to compare")

    # Only a rise counts: cross-fitted calibration scores run a little higher than the final model's.
    size = calibration.size
    rises = hypergeom.sf(above - 1, size + count, ranks + above, count)
    score_p_value = min(1.0, 2 * len(cuts) * float(rises.min()))
    shifts = [_shift(column, histograms[at], 2 * len(columns)) for at, column in enumerate(columns)]
    shifts.sort(key=lambda shift: -shift["size"])
    p_value = min([score_p_value, *(shift["p_value"] for shift in shifts)])
    return {
        "drifted": p_value <= rate,
        "p_value": p_value,
        "false_alarm_rate": rate,
        "rows": count,
        "reference": "recalibration" if "recalibration" in model.manifest else "training",
        "ood_rate": flagged / count,
        "expected_ood_rate": calibration.false_alarm_rate,
        "score_p_value": score_p_value,
        "columns": [shift for shift in shifts if shift["p_value"] <= rate],
    }


def _shift(column: Column, counts: np.ndarray, tests: int) -> dict[str, Any]:
    """The column's corrected p-value, and its most significant change of share."""
    events = _events(column)
    before, after = _event_counts(column, np.array(column.counts)), _event_counts(column, counts)
    old_rows, new_rows = sum(column.counts), int(counts.sum())
    # A cut sits on a fitting value, which may be counted on either side of it: take the milder reading.
    slack = (np.arange(len(events)) > len(column.levels)) & bool(column.edges)
    most, least = before.copy(), np.maximum(before - slack, 0)
    if column.kind == "category":
        barely = _barely_kept(column)
        least[1 : 1 + len(barely)] -= barely
        most[1 + len(barely)] += barely.sum()
    rose = hypergeom.sf(after - 1, old_rows + new_rows, most + after, new_rows)
    fell = hypergeom.cdf(after, old_rows + new_rows, least + after, new_rows)
    p_values = np.minimum(rose, fell)
    changes = np.abs(after / new_rows - before / old_rows)
    event = int(np.lexsort((-changes, p_values))[0])
    return {
        "column": column.name,
        "p_value": min(1.0, float(p_values[event]) * 2 * len(events) * tests),
        "size": float(changes.max()),
        "values": events[event],
        "training_share": float(before[event] / old_rows),
        "share": float(after[event] / new_rows),
    }


def _on_edges(column: Column, values: np.ndarray) -> np.ndarray:
    """Many values lie on a bin's edge, and must stay there if either side has been through float32."""
    if not column.edges:
        return values
    edges = np.array(column.edges)
    with np.errstate(over="ignore"):
        short_edges, short_values = edges.astype(np.float32), values.astype(np.float32)
    at = short_edges.searchsorted(short_values).clip(max=len(edges) - 1)
    was_short = (short_values == values) | (short_edges == edges)[at]
    return np.where((short_edges[at] == short_values) & was_short & (edges % 1 != 0)[at], edges[at], values)


def _barely_kept(column: Column) -> np.ndarray:
    """For each category, its rows if one fewer would have cost it its place, else 0.

    The fitting rows chose the categories, so they hold fewer "other" values than new rows do. Counting these
    rows as "other" too gives the share that leaving each row out would (Good and Turing).
    """
    counts = np.array(column.counts[1 : 1 + len(column.categories)], dtype=np.int64)
    return np.where(counts <= min(int(counts.min(initial=BARELY)) + 1, BARELY), counts, 0)


def _events(column: Column) -> list[str]:
    names = column.labels()
    levels = [names[int(level)] if column.kind == "category" else f"{level:g}" for level in column.levels]
    return ["missing", *levels, *([f"up to {edge:g}" for edge in column.edges] or ["unseen"])]


def _event_counts(column: Column, counts: np.ndarray) -> np.ndarray:
    outcomes = 1 + len(column.levels)
    return np.concatenate([counts[:outcomes], counts[outcomes:].cumsum()[: max(1, len(column.edges))]])
