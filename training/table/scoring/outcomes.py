"""Count how often normal rows bring a gap, a rare value, or a rare pair of values."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.outcomes import Outcomes
from flowgauge.training.table.scoring.codings import Coding, as_tensors, by_value, encode, has_few_values
from flowgauge.training.table.scoring.exclusions import Exclusion, find_exclusions

MAX_ROWS = 200_000
MAX_PAIRED_COLUMNS, MAX_PAIRS, MAX_PAIR_CELLS = 32, 32, 2_000_000
LEAST_PAIR_ROWS, PAIR_ROWS, USUAL_ROWS = 300, 30_000, 4096
PRIOR = 0.1  # how many rows are taken to show what none did
ONE_PERCENT = np.log(100)
USUAL_TOP, NEVER_SEEN = 3.5, 10.0  # nats; chosen on the taxi trips of `benchmarks.mistakes`
SPARSE = 3  # whole numbers may be codes if they span this many times as many values as they take
DECIDED = 0.97  # the share of rows in which one column must tell the other's value
RULE_NATS, LEAST_POWER = 6.0, 0.03  # a pair is kept if this share of mismatched rows are so surprising


class _Table(NamedTuple):
    strides: dict[Coding, int]
    surprises: np.ndarray
    usual: np.ndarray  # of each fitting row, had its group been left out


def fit_outcomes(columns: list[Column], rows: np.ndarray, groups: np.ndarray, paired: bool) -> Outcomes:
    # The fewer the rows, the less sure the scale of the other parts, which a novelty must still top.
    prior, gaps = PRIOR * min(1.0, len(rows) / 2000), np.isnan(rows).sum(0)
    gap_surprises = weighed(np.log((len(rows) + 1) / (gaps + prior)))
    # A known gap is one more rare value among many, and the other parts of the score see it as well.
    gap_surprises = np.where(gaps > 0, gap_surprises - np.log(np.count_nonzero(gaps) + 1), gap_surprises)
    lone_rows = _lone_rows(columns, rows)
    rows, groups = rows[:MAX_ROWS], groups[:MAX_ROWS]
    codings = (by_value(index, column, rows[:, index]) for index, column in enumerate(columns))
    codes = encode([coding for coding in codings if coding], rows)
    tables = [
        _single(coding, own, groups, prior + lone_rows * (column.kind == "number"))
        for coding, own in codes.items()
        if not (column := columns[coding.column]).continuous
    ]
    if paired:
        tables += _joint_tables(columns, rows, codes, groups, prior)
    if tables:
        # Together the tables may raise few of the false alarms, or rare categories would use them all up.
        usual = np.max([table.usual[:USUAL_ROWS] for table in tables], 0)
        excess = max(0.0, np.quantile(usual, 0.99) - USUAL_TOP)
        for table in tables:
            table.surprises[table.surprises < NEVER_SEEN] -= excess
    return _build(gap_surprises, tables)


def _joint_tables(
    columns: list[Column], rows: np.ndarray, codes: dict[Coding, np.ndarray], groups: np.ndarray, prior: float
) -> list[_Table]:
    """The tables that look at two columns, or at whole numbers as if they were codes."""
    amounts = {coding for coding in codes if columns[coding.column].continuous}
    tables = [
        _between(coding, own, groups, prior)
        for coding, own in codes.items()
        if coding in amounts and has_few_values(own) and coding.last >= SPARSE * len(np.unique(own))
    ]
    varied = [coding for coding in codes if coding.last > 0]
    varied.sort(key=lambda coding: columns[coding.column].kind != "category")
    rows, groups = rows[:PAIR_ROWS], groups[:PAIR_ROWS]
    codes = {coding: codes[coding][:PAIR_ROWS] for coding in varied[:MAX_PAIRED_COLUMNS]}
    dense = {coding: own for coding, own in codes.items() if coding not in amounts or coding.fills(len(rows))}
    tables += _pairs(dense, amounts, groups)
    return tables + [_excluding(each, groups, prior) for each in find_exclusions(columns, rows, codes)]


def _build(gap_surprises: np.ndarray, tables: list[_Table]) -> Outcomes:
    codings = list(dict.fromkeys(coding for table in tables for coding in table.strides))
    strides = [[table.strides.get(coding, 0) for table in tables] for coding in codings]
    return Outcomes(
        torch.tensor(gap_surprises).float(),
        *as_tensors(codings),
        torch.tensor(strides).double(),
        torch.tensor(np.cumsum([0, *(table.surprises.size for table in tables)])[:-1]).double(),
        torch.tensor(np.concatenate([[], *(table.surprises.ravel() for table in tables)])).float(),
    )


def _lone_rows(columns: list[Column], rows: np.ndarray) -> int:
    """Rows that alone change some number. In sparse data, new rows will go on doing so (Good and Turing)."""
    return len(
        {
            np.nanargmax(np.abs(rows[:, index] - np.nanmedian(rows[:, index])))
            for index, column in enumerate(columns)
            if column.kind == "number" and len(rows) - max(column.counts[1:]) - column.counts[0] == 1
        }
    )


def weighed(nats: np.ndarray) -> np.ndarray:
    """What under 1% of normal rows show is likelier still to be a mistake, and the rest should not count."""
    return ONE_PERCENT + np.where(nats > ONE_PERCENT, 1.5, 3.0) * (nats - ONE_PERCENT)


def _in_other_groups(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the rows of other groups that have its key."""
    if groups.max() + 1 == len(groups):
        return np.bincount(keys)[keys] - 1
    _, places, counts = np.unique(keys * (groups.max() + 1) + groups, return_inverse=True, return_counts=True)
    return np.bincount(keys)[keys] - counts[places]


def _surprises(shares: np.ndarray, seen: np.ndarray, usual: np.ndarray, prior: float = PRIOR) -> np.ndarray:
    """How seldom a share is as low among the `usual` ones, which are sorted.

    Among many outcomes that are about equally common, the least common is no surprise.
    """
    nats = np.log((len(usual) + 1) / (usual.searchsorted(shares, "right") + prior))
    return weighed(np.where(seen, np.minimum(nats, np.log(usual[len(usual) // 2] / shares) + 1), nats))


def _single(coding: Coding, codes: np.ndarray, groups: np.ndarray, prior: float) -> _Table:
    size = coding.size
    counts, others = np.bincount(codes, minlength=size), _in_other_groups(codes, groups)
    counts[-2], others[codes == size - 2] = 0, 0
    others[codes == size - 1] = counts[-1] = len(codes)  # gaps have their own surprises
    usual = np.sort(others + PRIOR)
    surprises = _surprises(counts + PRIOR, counts > 0, usual, prior)
    return _Table({coding: 1}, surprises, _surprises(others + PRIOR, others > 0, usual, prior))


def _rarity(marked: np.ndarray, groups: np.ndarray, prior: float) -> np.ndarray:
    """The surprise of a new group that has a row like the `marked` ones."""
    share = (len(np.unique(groups[marked])) + prior) / len(np.unique(groups))
    return weighed(np.array(-np.log(share)))


def _between(coding: Coding, codes: np.ndarray, groups: np.ndarray, prior: float) -> _Table:
    """For whole numbers that are really codes, such as an HTTP status: any new one between the known ones."""
    is_lone = (_in_other_groups(codes, groups) == 0) & (codes <= coding.last)
    nats = _rarity(is_lone, groups, prior)
    is_new = np.bincount(codes, minlength=coding.size) == 0
    is_new[-2:] = False
    return _Table({coding: 1}, nats * is_new, nats * is_lone)


def _excluding(exclusion: Exclusion, groups: np.ndarray, prior: float) -> _Table:
    nats = _rarity(exclusion.strays, groups, prior)
    strides = {exclusion.first: exclusion.second.size, exclusion.second: 1}
    return _Table(strides, nats * exclusion.is_excluded, nats * exclusion.strays)


def _pairs(codes: dict[Coding, np.ndarray], amounts: set[Coding], groups: np.ndarray) -> list[_Table]:
    """Tables for the pairs of columns that rule out most of each other's values.

    A pair of values is judged by its share of the rows that hold the rarer of the two. `amounts` are
    whole numbers, which bring new pairs all the time unless one column decides the other.
    """
    if len(groups) < LEAST_PAIR_ROWS:
        return []
    totals = {coding: np.bincount(own, minlength=coding.size) for coding, own in codes.items()}
    others = {coding: _in_other_groups(own, groups) for coding, own in codes.items()}

    def judge(a: Coding, b: Coding, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = codes[a] * b.size + codes[b]
        counts = np.bincount(keys, minlength=a.size * b.size)[first * b.size + second]
        left_out = _in_other_groups(keys, groups)
        own = (left_out + PRIOR) / (np.minimum(others[a], others[b]) + 1)
        shares, usual = (counts + PRIOR) / (np.minimum(totals[a][first], totals[b][second]) + 1), np.sort(own)
        return _surprises(shares, counts > 0, usual), _surprises(
            own[:USUAL_ROWS], left_out[:USUAL_ROWS] > 0, usual
        )

    def are_codes(a: Coding, b: Coding) -> bool:
        if amounts.isdisjoint((a, b)):
            return True
        counts = np.bincount(codes[a] * b.size + codes[b], minlength=a.size * b.size).reshape(a.size, -1)
        return bool(max(counts.max(0).sum(), counts.max(1).sum()) >= DECIDED * len(groups))

    powers = {
        (a, b): np.mean(judge(a, b, codes[a][:1000], np.roll(codes[b][:1000], 1))[0] > RULE_NATS)
        for a, b in combinations(codes, 2)
        if are_codes(a, b)
    }
    tables: list[_Table] = []
    for a, b in sorted(powers, key=lambda pair: -powers[pair])[:MAX_PAIRS]:
        room = MAX_PAIR_CELLS - sum(table.surprises.size for table in tables)
        if powers[a, b] >= LEAST_POWER and a.size * b.size <= room:
            tables.append(_Table({a: b.size, b: 1}, *judge(a, b, *np.indices((a.size, b.size)))))
    return tables
