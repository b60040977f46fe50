"""Find the columns that run on with time, as an odometer does. Every later row would be out of their range.

A file that is sorted by a measurement looks much the same, so it takes more than the order to leave one out.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from flowgauge.models.table.column import Column
from flowgauge.training.table.identifiers import ROWS_TO_JUDGE, has_thin_tail, name_words, passes

TOTAL_WORDS = {"total", "cum", "cumulative", "lifetime", "counter", "uptime", "elapsed", "odometer", "meter"}
ONE_WAY = 0.95  # of a column's moves; the others are resets and glitches
LEAST_MOVES, LEAST_OWN_MOVES = 5, 20  # in the whole file; for each machine, so that a patient's age stays
FURTHEST = 0.1  # the share of the values that must have come in one stretch, or the column is a cycle
SIGNIFICANCE = 5.0  # standard errors
HEAD_ROWS = 2000  # enough to rule out most columns
MAX_OWNERS, MAX_OWNED = 16, 256  # the columns that are tried as machines, and as their counters


@np.errstate(over="ignore", invalid="ignore")  # numbers too large to subtract are refused later, by name
def find_running(columns: Sequence[Column], rows: np.ndarray, times: np.ndarray | None) -> dict[int, str]:
    """The numbers of such columns, each with the reason. Without `times`, the file's order is tried."""
    # The time of an export, say, is the same for many rows and gives them no order.
    order, dated = np.arange(len(rows)), False
    if times is not None and len(pd.unique(times)) > LEAST_MOVES:
        order, dated = times.argsort(kind="stable"), True
    head, found = rows[order[:HEAD_ROWS]], {}
    is_one_way = goes_one_way(np.diff(head, axis=0), spare=2)
    for index, column in enumerate(columns):
        if column.kind == "number" and is_one_way[index]:
            values = rows[order, index]
            values = values[~np.isnan(values)]
            runs_on = goes_one_way(np.diff(values), LEAST_MOVES) and _reaches_its_end_once(values)
            if runs_on and (dated or _is_no_measurement(column, values)):
                found[index] = "a running total or counter: later values would be out of its range"
        elif dated and len(column.categories) > LEAST_MOVES and passes(rows[order, index]):
            found[index] = "a label that passes: no value comes back at a later time"

    # A column that runs one way through the whole file does so for every machine too, even if it is sorted.
    others = [index for index, column in enumerate(columns) if column.kind == "number"][:MAX_OWNED]
    for owner, index in _by_owner(columns, head, [index for index in others if not is_one_way[index]]):
        owners = rows[order, owner]
        if (
            index not in found
            and (dated or _take_turns(owners))
            and _runs_on_for_each(rows[order, index], owners)
        ):
            found[index] = f"a running total or counter of each {columns[owner].name!r}"
    return found


def goes_one_way(steps: np.ndarray, least: int = 0, spare: int = 0) -> np.ndarray:
    """For each column, whether it makes at `least` so many moves one way, and few but `spare` ones back."""
    back, forth = np.sort([(steps > 0).sum(0), (steps < 0).sum(0)], axis=0)
    return (forth >= least) & (back - spare <= (1 - ONE_WAY) * (back + forth))


def _take_turns(owners: np.ndarray) -> bool:
    """Whether their rows are mixed, as in a log. In a study, each subject has a block and starts afresh."""
    return int(np.count_nonzero(np.diff(owners))) > 4 * len(pd.unique(owners))


def _by_owner(columns: Sequence[Column], head: np.ndarray, numbers: list[int]) -> Iterator[tuple[int, int]]:
    """Pairs of a column that may name machines, and one of the `numbers` that goes one way for each."""
    owners = [
        index
        for index, column in enumerate(columns[:MAX_OWNED])
        if column.kind in ("category", "number") and 1 < len(pd.unique(head[:, index])) <= len(head) / 4
    ]
    owners.sort(key=lambda index: columns[index].kind != "category")
    for owner in owners[:MAX_OWNERS]:
        together = head[head[:, owner].argsort(kind="stable")]
        steps = np.diff(together[:, numbers], axis=0)[np.diff(together[:, owner]) == 0]
        yield from ((owner, numbers[place]) for place in np.flatnonzero(goes_one_way(steps, LEAST_OWN_MOVES)))


def _runs_on_for_each(values: np.ndarray, owners: np.ndarray) -> bool:
    by_owner = pd.Series(values).dropna().groupby(pd.Series(owners))
    if not goes_one_way(by_owner.diff().to_numpy(), LEAST_OWN_MOVES * max(1, by_owner.ngroups)):
        return False
    return _reaches_its_end_once(by_owner.get_group(by_owner.size().idxmax()).to_numpy())


def _reaches_its_end_once(values: np.ndarray) -> bool:
    """A tank's level goes one way too, but comes round again after each refill."""
    if len(values) < ROWS_TO_JUDGE:
        return False
    onward = values if np.sign(np.diff(values)).sum() > 0 else -values
    furthest = onward.argsort(kind="stable")[-int(FURTHEST * len(values)) :]
    return bool(np.ptp(np.quantile(furthest, [0.05, 0.95])) < 1.5 * len(furthest))


def _is_no_measurement(column: Column, values: np.ndarray) -> bool:
    """Whether the name or the steps tell these values from sorted draws."""
    if has_thin_tail(values):
        return False
    if TOTAL_WORDS.intersection(name_words(column.name)):
        return True
    steps = np.abs(np.diff(values))
    if (ties := np.mean(steps == 0)) > 0.5:
        return False
    # Of two steps between sorted draws, the first takes a uniform share, whatever the distribution.
    sums = steps[1:] + steps[:-1]
    contrasts = np.abs(np.diff(steps))[sums > 0] / sums[sums > 0]
    excess, noise = contrasts.mean() - 0.5, max(0.03, SIGNIFICANCE / np.sqrt(12 * len(contrasts)))
    return bool(excess < -noise or (excess > noise and ties < 0.01))  # rounded draws tie, which adds contrast
