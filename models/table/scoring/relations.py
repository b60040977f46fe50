"""Relations that nearly hold in every normal row, straight or curved: a total and its parts, a square."""

import torch
from torch import Tensor, nn


class Relations(nn.Module):
    """The largest slack of any relation, in units of that relation's usual slack.

    A slack is a weighted sum of terms, and a term the product of two affine functions of the features, the
    first of them no lower than its entry in `floors`. That covers lines, products and quadratic splines.
    """

    def __init__(
        self,
        first: Tensor,
        first_bias: Tensor,
        floors: Tensor,
        second: Tensor,
        second_bias: Tensor,
        weights: Tensor,
    ) -> None:
        super().__init__()
        self.first, self.first_bias = nn.Buffer(first), nn.Buffer(first_bias)
        self.second, self.second_bias = nn.Buffer(second), nn.Buffer(second_bias)
        self.floors, self.weights = nn.Buffer(floors), nn.Buffer(weights)

    def terms(self, features: Tensor) -> Tensor:
        first = torch.maximum(torch.addmm(self.first_bias, features, self.first), self.floors)
        return first * torch.addmm(self.second_bias, features, self.second)

    def forward(self, features: Tensor) -> Tensor:
        # In float64, since a slack is a small difference of large numbers.
        return (self.terms(features.double()) @ self.weights).abs().amax(1, True).float()
