"""A row as the numbers that the parts of the score read."""

from typing import Final

import torch
from torch import Tensor, nn


class Features(nn.Module):
    """Float32 features: the numbers, then a flag for each common category, then one for each gap.

    A missing number counts as its column's median.
    """

    has_flags: Final[bool]
    bound: Final[float] = 1e9  # squares of sums of these still fit float32

    def __init__(
        self, numbers: Tensor, median: Tensor, spread: Tensor, categories: Tensor, codes: Tensor, gaps: Tensor
    ) -> None:
        super().__init__()
        self.numbers, self.median, self.spread = nn.Buffer(numbers), nn.Buffer(median), nn.Buffer(spread)
        self.categories, self.codes, self.gaps = nn.Buffer(categories), nn.Buffer(codes), nn.Buffer(gaps)
        self.has_flags = len(categories) + len(gaps) > 0

    def forward(self, rows: Tensor) -> Tensor:
        values = ((rows.index_select(1, self.numbers) - self.median) * self.spread.reciprocal()).float()
        values = torch.where(values.isnan(), 0.0, values).clamp(-self.bound, self.bound)
        if not self.has_flags:
            return values
        flags = [rows.index_select(1, self.categories) == self.codes, rows.index_select(1, self.gaps).isnan()]
        return torch.cat([values, torch.cat(flags, 1).float()], 1)

    def negatives(self, rows: Tensor) -> Tensor:
        """A flag for each number below zero. Beside a large median, its feature would not show that."""
        return (rows.index_select(1, self.numbers) < 0).float()


def arcsinh(features: Tensor) -> Tensor:
    """asinh, which ONNX export lacks: linear near the median, logarithmic in the tails."""
    size = features.abs()
    return (size + (size * size + 1).sqrt()).log() * features.sign()


class Ranges(nn.Module):
    """How far a row lies outside the values seen, in the feature where that is most.

    Each end has its own unit, the length of its tail: sizes straggle upwards, but stop sharply below.
    """

    def __init__(self, lowest: Tensor, highest: Tensor, low_gain: Tensor, high_gain: Tensor) -> None:
        super().__init__()
        self.lowest, self.highest = nn.Buffer(lowest), nn.Buffer(highest)
        self.low_gain, self.high_gain = nn.Buffer(low_gain), nn.Buffer(high_gain)

    def forward(self, robust: Tensor) -> Tensor:
        return self.each(robust).amax(1)

    def each(self, robust: Tensor) -> Tensor:
        below, above = (
            (self.lowest - robust) * self.low_gain,
            (robust - self.highest) * self.high_gain,
        )
        return torch.maximum(below, above)
