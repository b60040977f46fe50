"""Find what a discrete column rules out in a number: a gap, a zero, or one side of a threshold.

A refund is filled in only if the status says so, cash leaves no tip, and an age decides its age group.
"""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from flowgauge.models.table.column import Column
from flowgauge.training.table.scoring.codings import Coding, by_cut, by_gap, by_zero, encode, has_few_values

MAX_NUMBERS, MAX_EXCLUSIONS = 64, 16
TRIAL_ROWS = 400  # on which a threshold must show, before it is sought among all rows
# Rows that would hold a pair of codes if the columns were independent. A clean cut is evidence of its own.
LEAST_EXPECTED, LEAST_EXPECTED_AT_CUT = 12, 3
# The shares that may hold it nonetheless, of those rows and of all. More of the former cost on NSL-KDD.
MOST_OF_EXPECTED, MOST_STRAYS = 0.01, 0.005


class Exclusion(NamedTuple):
    first: Coding
    second: Coding
    is_excluded: np.ndarray  # by the two codes
    strays: np.ndarray  # which fitting rows break it
    expected: float  # rows that would


def find_exclusions(
    columns: list[Column], rows: np.ndarray, codes: dict[Coding, np.ndarray]
) -> list[Exclusion]:
    """`codes` holds those of the columns that may be discrete."""
    numbers = [index for index, column in enumerate(columns) if column.continuous][:MAX_NUMBERS]
    few = [coding for coding, own in codes.items() if has_few_values(own)]
    gaps = [by_gap(index) for index in numbers if columns[index].missing]
    zeros = [by_zero(index) for index in numbers if 0 in columns[index].levels]
    pairs = [*product(few, gaps + zeros), *combinations(gaps, 2)]
    pairs = [(first, second) for first, second in pairs if first.column != second.column]
    for coding, index in product(few, numbers):
        own, values = codes[coding], rows[:, index]
        if index != coding.column and any(_cuts(own[:TRIAL_ROWS], values[:TRIAL_ROWS], 3 * MOST_STRAYS)):
            pairs += [(coding, by_cut(index, *cut)) for cut in _cuts(own, values, MOST_STRAYS)]
    codes = codes | encode(list({*gaps, *(second for _, second in pairs)}), rows)
    found = filter(None, (_exclusion(first, second, codes) for first, second in pairs))
    return sorted(found, key=lambda exclusion: -exclusion.expected)[:MAX_EXCLUSIONS]


def _exclusion(first: Coding, second: Coding, codes: dict[Coding, np.ndarray]) -> Exclusion | None:
    keys = codes[first] * second.size + codes[second]
    counts = np.bincount(keys, minlength=first.size * second.size).reshape(first.size, -1)
    expected = np.outer(counts.sum(1), counts.sum(0)) / len(keys)
    least = LEAST_EXPECTED_AT_CUT if second.last else LEAST_EXPECTED
    is_excluded = (expected >= least) & (counts <= MOST_OF_EXPECTED * expected)
    if not is_excluded.any() or counts[is_excluded].sum() > MOST_STRAYS * len(keys):
        return None
    return Exclusion(first, second, is_excluded, is_excluded.ravel()[keys], expected[is_excluded].sum())


def _cuts(codes: np.ndarray, values: np.ndarray, most_strays: float) -> Iterator[tuple[float, float]]:
    """For each way in which the numbers part the codes, the two neighbours that leave fewest rows astray."""
    order = values.argsort(kind="stable")[: np.count_nonzero(~np.isnan(values))]
    codes, values = codes[order], values[order]
    is_code = codes[:, None] == np.unique(codes)
    below = is_code[:-1].cumsum(0)
    above = is_code.sum(0) - below
    strays = np.minimum(below, above).sum(1)
    places, seen = np.flatnonzero((strays <= most_strays * len(codes)) & (values[1:] > values[:-1])), set()
    for at in places[strays[places].argsort(kind="stable")]:
        is_above = above[at] > below[at]
        is_inside = LEAST_EXPECTED <= at + 1 <= len(codes) - LEAST_EXPECTED
        if is_inside and is_above.any() and not is_above.all() and is_above.tobytes() not in seen:
            seen.add(is_above.tobytes())
            yield values[at], values[at + 1]
