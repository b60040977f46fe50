"""A row as the neighbour scorer sees it: the same features on three scales, and how rare each one is."""

from typing import Final, NamedTuple

import torch
from torch import Tensor, nn

# Each feature's curves are tabulated at this step, out to this many deviations of its arcsinh value.
STEP = 0.1
REACH = 8.0
POINTS = round(2 * REACH / STEP) + 1


class Views(NamedTuple):
    plain: Tensor  # [rows, features]: standardised
    robust: Tensor  # standardised after a logarithm has drawn in the tails
    ranks: Tensor  # the position among the fitting rows, scaled to unit variance
    rarity: Tensor  # [rows]: the sum of the features' surprisals, each taken alone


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


def arcsinh(features: Tensor) -> Tensor:
    """asinh, which ONNX export lacks: linear near the median, logarithmic in the tails."""
    size = features.abs()
    return (size + (size * size + 1).sqrt()).log() * features.sign()


class Scales(nn.Module):
    """`curves` is [features, POINTS, 2]: the rank and the surprisal at each step of the arcsinh value."""

    step: Final[float] = STEP
    reach: Final[float] = REACH

    def __init__(
        self, plain_gain: Tensor, arcsinh_mean: Tensor, arcsinh_gain: Tensor, curves: Tensor
    ) -> None:
        super().__init__()
        self.plain_gain, self.curves = nn.Buffer(plain_gain), nn.Buffer(curves)
        self.arcsinh_mean, self.arcsinh_gain = nn.Buffer(arcsinh_mean), nn.Buffer(arcsinh_gain)
        slopes = curves.diff(dim=1, append=curves[:, -1:])
        self.segments = nn.Buffer(torch.cat([curves, slopes], 2).flatten(0, 1), persistent=False)
        self.starts = nn.Buffer(torch.arange(len(curves)) * POINTS, persistent=False)

    def forward(self, features: Tensor) -> Views:
        robust = (arcsinh(features) - self.arcsinh_mean) * self.arcsinh_gain
        place = (robust.clamp(-self.reach, self.reach) + self.reach) / self.step
        point = place.floor()
        rank, surprisal, rank_slope, surprisal_slope = torch.embedding(
            self.segments, point.long() + self.starts
        ).unbind(2)
        past = place - point
        rarity = (surprisal + surprisal_slope * past).sum(1)
        return Views(features * self.plain_gain, robust, rank + rank_slope * past, rarity)


class Ranges(nn.Module):
    """How far a row lies outside the values seen, in the feature where that is most.

    Each end has its own unit, the length of its tail: sizes straggle upwards, but stop sharply below.
    """

    def __init__(self, lowest: Tensor, highest: Tensor, low_gain: Tensor, high_gain: Tensor) -> None:
        super().__init__()
        self.lowest, self.highest = nn.Buffer(lowest), nn.Buffer(highest)
        self.low_gain, self.high_gain = nn.Buffer(low_gain), nn.Buffer(high_gain)

    def forward(self, robust: Tensor) -> Tensor:
        below, above = (
            (self.lowest - robust) * self.low_gain,
            (robust - self.highest) * self.high_gain,
        )
        return torch.maximum(below, above).amax(1)
