"""The affine map of single cells (Dinh, Sohl-Dickstein and Bengio, 2017)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from flowgauge.models.layers.weights import linear_transposed


class Affine(nn.Module):
    """y = (x + t) exp(s), with |s| bounded smoothly so that the layer cannot blow up.

    Like `Spline`, it reads its parameters off a network's last hidden layer itself, in the memory layout
    that suits it: `x` [rows, columns], `hidden` [rows, units], `weight` [size, columns, units] and `bias`
    [size, columns]. It returns the mapped cells and their log-slopes. Zero weights give the identity.
    """

    size = 2

    def __init__(self, max_log_scale: float = 2.0) -> None:
        super().__init__()
        self.max_log_scale = max_log_scale

    def shift_and_log_scale(
        self, hidden: Tensor, weight: Tensor, bias: Tensor, transposed: bool = False
    ) -> tuple[Tensor, Tensor]:
        bound = self.max_log_scale
        log_scale = torch.tanh(_project(hidden, weight[1] / bound, bias[1] / bound, transposed)) * bound
        return _project(hidden, weight[0], bias[0], transposed), log_scale

    def forward(self, x: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = self.shift_and_log_scale(hidden, weight, bias)
        return (x + shift) * log_scale.exp(), log_scale

    def inverse(
        self, x: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, transposed: bool = False
    ) -> tuple[Tensor, Tensor]:
        """If `transposed`, `x`, `hidden` and the results have their rows last."""
        # tanh is odd, so negated weights give the negated shift and log-scale at no cost.
        shift, log_scale = self.shift_and_log_scale(hidden, -weight, -bias, transposed)
        return x * log_scale.exp() + shift, log_scale


def _project(hidden: Tensor, weight: Tensor, bias: Tensor, transposed: bool) -> Tensor:
    return linear_transposed(hidden, weight, bias) if transposed else linear(hidden, weight, bias)
