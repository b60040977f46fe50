"""The ways to turn a column's values into a few codes, by which outcomes are counted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.outcomes import codes_of

MAX_CODES = 1024  # a column of whole numbers within such a range may hold codes, and is paired too
FEW_VALUES = 32


class Coding(NamedTuple):
    """One column of the tensors that `Outcomes` describes."""

    column: int
    origin: float
    gain: float
    tolerance: float
    last: int

    @property
    def size(self) -> int:
        """With the codes for any other value and for a gap."""
        return self.last + 3

    def fills(self, rows: int) -> bool:
        """Whether so many rows could show each code several times."""
        return self.last < rows / 8


def as_tensors(codings: Sequence[Coding]) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    columns, origins, gains, tolerances, last = torch.tensor(
        np.array(codings, dtype=np.float64).reshape(-1, 5).T.copy()
    )
    return columns.long(), origins, gains, tolerances, last


def encode(codings: Sequence[Coding], rows: np.ndarray) -> dict[Coding, np.ndarray]:
    codes = codes_of(torch.tensor(rows), *as_tensors(codings))
    return dict(zip(codings, codes.long().numpy().T.copy(), strict=True))


def by_value(index: int, column: Column, cells: np.ndarray) -> Coding | None:
    """The code that pools rare categories counts as unknown, so it is as surprising as it is rare."""
    if column.kind == "category":
        return Coding(index, 0.0, 1.0, 0.0, len(column.categories) - 1) if column.categories else None
    values = column.levels + column.edges
    low, high = (min(values), max(values)) if values else (np.inf, np.inf)
    if column.continuous:
        if not (column.decimals == 0 and high - low < MAX_CODES):
            return None
        coding = Coding(index, low, 1.0, 0.0, int(high - low))
        return coding if coding.fills(len(cells)) or has_few_values(cells) else None
    if len(values) > 2:
        return Coding(index, low, 1.0, 0.0, int(high - low))
    if not values:  # always empty, so any number is unknown
        return by_gap(index)
    step = high - low or max(abs(low), 1.0)
    slack = float(np.max(np.subtract(*column.level_ranges()[::-1])))
    return Coding(index, low, 1 / step, slack / step + 1e-15, len(values) - 1)


def has_few_values(cells: np.ndarray) -> bool:
    return len(pd.unique(cells)) <= min(FEW_VALUES, len(cells) / 16)


def by_gap(index: int) -> Coding:
    return Coding(index, 0.0, 1.0, -1.0, 0)


def by_zero(index: int) -> Coding:
    return Coding(index, 0.0, 1.0, 0.0, 0)


def by_cut(index: int, low: float, high: float) -> Coding:
    """Up to `low`, from `high`, or between the two."""
    width = max(0.99 * (high - low), 1e-300)
    return Coding(index, low / 2 + high / 2 - width, 1 / width, 1e300, 2)
