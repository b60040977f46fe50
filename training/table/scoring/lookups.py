"""Find the numbers that a category nearly decides. Relations see only a column's commonest categories."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.features import Features
from flowgauge.models.table.scoring.lookups import Lookups

MAX_CATEGORIES, MAX_NUMBERS, MAX_LOOKUPS = 16, 64, 16
LEAST_VALUES = 8  # with fewer, neighbours and relations see each of them
LEAST_ROWS, FOLDS = 3, 5  # of one category, for its centre to count
MAX_SLACK, LEAST_SLACK = 0.15, 0.003  # as shares of the number's usual distance from its overall centre


class _Lookup(NamedTuple):
    tightness: float
    category: int
    place: int
    centres: np.ndarray  # by code, with NaN for one that is excused
    unit: float
    slacks: np.ndarray  # of each fitting row, from the centres of other folds


def fit_lookups(
    columns: list[Column], features: Features, rows: np.ndarray, robust: Tensor, groups: Tensor
) -> tuple[Lookups | None, Tensor | None]:
    """The guard, if any number has a lookup, and the slacks of the fitting rows."""
    sources = features.numbers.numpy()
    places = [place for place, index in enumerate(sources) if columns[index].continuous][:MAX_NUMBERS]
    many = [index for index, column in enumerate(columns) if len(column.categories) >= LEAST_VALUES]
    if not (places and many):
        return None, None
    values = pd.DataFrame(robust[:, places].numpy(), columns=places).mask(np.isnan(rows[:, sources[places]]))
    found = [
        lookup
        for index in many[:MAX_CATEGORIES]
        for lookup in _lookups(index, rows[:, index], len(columns[index].categories), values, groups.numpy())
    ]
    found.sort(key=lambda lookup: lookup.tightness)
    kept = [one for at, one in enumerate(found) if all(one.place != other.place for other in found[:at])]
    if not (kept := kept[:MAX_LOOKUPS]):
        return None, None
    sizes = torch.tensor([len(lookup.centres) for lookup in kept]).double()
    centres = np.concatenate([lookup.centres for lookup in kept])
    gains = np.concatenate([~np.isnan(lookup.centres) / lookup.unit for lookup in kept])
    chosen = torch.tensor([lookup.place for lookup in kept])
    guard = Lookups(
        torch.tensor([lookup.category for lookup in kept]),
        features.numbers[chosen],
        chosen,
        sizes.cumsum(0) - sizes,
        sizes - 1,
        torch.tensor(np.nan_to_num(centres)).float(),
        torch.tensor(gains).float(),
    )
    return guard, torch.tensor(np.max([lookup.slacks for lookup in kept], 0)[:, None]).float()


def _lookups(
    category: int, codes: np.ndarray, count: int, values: pd.DataFrame, groups: np.ndarray
) -> Iterator[_Lookup]:
    """`codes` below `count` are known categories."""
    codes = np.where(codes < count, codes, count).astype(np.int64)

    def centres_of(chosen: pd.DataFrame) -> pd.DataFrame:
        by_code = chosen.groupby(codes[chosen.index])
        centres = by_code.median().where(by_code.count() >= LEAST_ROWS)
        return centres.reindex(range(count)).reindex(range(count + 1))

    spreads, centres = (values - values.median()).abs().quantile(0.95), centres_of(values)
    is_tight = (values - centres.to_numpy()[codes]).abs().quantile(0.95) < MAX_SLACK * spreads
    if not is_tight.any():
        return
    tight, folds = values.loc[:, is_tight], groups % FOLDS
    expected = np.stack([centres_of(tight[folds != fold]) for fold in range(FOLDS)])[folds, codes]
    for place, distances in zip(tight.columns, np.abs(tight.to_numpy() - expected).T, strict=True):
        if np.count_nonzero(known := ~np.isnan(distances)) >= len(codes) / 4:
            usual, rare = np.quantile(distances[known], [0.95, 0.99])
            unit = max(usual, rare / 2, LEAST_SLACK * spreads[place])
            if usual < MAX_SLACK * spreads[place]:
                slacks = np.nan_to_num(distances) / unit
                yield _Lookup(unit / spreads[place], category, place, centres[place].to_numpy(), unit, slacks)
