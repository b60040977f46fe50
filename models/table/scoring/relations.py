"""Relations that nearly hold in every normal row, straight or curved: a total and its parts, a square."""

from typing import Final

import torch
from torch import Tensor, nn


class Relations(nn.Module):
    """The largest slack of any relation, in units of that relation's usual slack.

    A slack is a weighted sum of terms, and a term the product of two affine functions of the features, the
    first of them no lower than its entry in `floors`. That covers lines, products and quadratic splines.
    `pardons` is [features, relations], and 1 where the feature flags a gap that excuses the relation.
    """

    has_pardons: Final[bool]

    def __init__(
        self,
        first: Tensor,
        first_bias: Tensor,
        floors: Tensor,
        second: Tensor,
        second_bias: Tensor,
        weights: Tensor,
        pardons: Tensor,
    ) -> None:
        super().__init__()
        self.first, self.first_bias = nn.Buffer(first), nn.Buffer(first_bias)
        self.second, self.second_bias = nn.Buffer(second), nn.Buffer(second_bias)
        self.floors, self.weights = nn.Buffer(floors), nn.Buffer(weights)
        self.pardons, self.has_pardons = nn.Buffer(pardons), bool(pardons.any())

    def slacks(self, features: Tensor) -> Tensor:
        first = torch.maximum(torch.addmm(self.first_bias, features, self.first), self.floors)
        slacks = ((first * torch.addmm(self.second_bias, features, self.second)) @ self.weights).abs()
        if self.has_pardons:
            slacks = slacks * (1 - features @ self.pardons).clamp(min=0.0)
        return slacks

    def forward(self, features: Tensor) -> Tensor:
        # In float64, since a slack is a small difference of large numbers.
        return self.slacks(features.double()).amax(1, True).float()
