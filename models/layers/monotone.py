"""A layer from any increasing function, inverted numerically."""

import torch
from torch import Tensor

from flowgauge.models.layers.base import Layer, Mapped, cellwise_result


class Monotone(Layer):
    """Apply an increasing function to each cell on the way from noise to data.

    Subclass it with `function` and its `derivative`. The way back is a bisection on [-bound, bound], finished
    by a Newton step that also carries gradients to the function's parameters.
    """

    def __init__(self, bound: float = 1e4, steps: int = 40) -> None:
        super().__init__()
        self.bound = bound
        self.steps = steps

    def function(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def derivative(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        z = torch.zeros_like(x)
        for step in range(self.steps):
            z = z + torch.sign(x - self.function(z)).detach() * (self.bound * 0.5 ** (step + 1))
        z = z + (x - self.function(z)) / self.derivative(z).detach()
        return cellwise_result(z, -self.derivative(z).log(), present)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return cellwise_result(self.function(x), self.derivative(x).log(), present)
