"""A continuous flow (Chen et al., 2018), trained by flow matching (Lipman et al., 2023)."""

import math

import torch
from torch import Tensor

from flowgauge.models.layers.base import Layer, Mapped, masked
from flowgauge.models.layers.weights import Dense, derived, with_context, zeros

TIME_FEATURES = 8


class Continuous(Layer):
    """Follow v(x, t) = W3 s(W2 s(W1 x)) + a x from data at t = 0 to noise at t = 1.

    Time enters through the biases and `a`. With d1 and d2 the activations' slopes, the exact divergence is
    d2' (W2 * (W1 W3)') d1 + sum(a). The Runge-Kutta steps are fixed, since adaptive ones would make rows
    depend on each other. They are shorter near the data, where the field changes fastest.
    """

    def __init__(self, columns: int, hidden: int = 128, context: int = 0, steps: int = 12) -> None:
        super().__init__()
        self.steps = steps
        self.offset = context
        self.first = Dense(context + columns, hidden)
        self.second = Dense(hidden, hidden)
        self.weight = zeros(columns, hidden)
        self.bias = zeros(columns)
        self.first_time = Dense(TIME_FEATURES, hidden)
        self.second_time = Dense(TIME_FEATURES, hidden)
        self.growth = zeros(TIME_FEATURES, columns)
        self.frequencies = derived(torch.arange(TIME_FEATURES) * (math.pi / 2))

    def field(
        self, x: Tensor, time: Tensor, context: Tensor | None, present: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The velocity, then what its divergence needs: both layers' inputs and `a`."""
        clock = torch.cos(time * self.frequencies)
        first = self.first(with_context(x, context)) + self.first_time(clock)
        second = self.second(first * first.sigmoid()) + self.second_time(clock)
        growth = clock @ self.growth
        velocity = torch.nn.functional.linear(second * second.sigmoid(), self.weight, self.bias) + growth * x
        return masked(velocity, present), first, second, growth

    def rates(
        self, x: Tensor, time: float, context: Tensor | None, present: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The velocity and its divergence."""
        now = torch.full_like(self.frequencies[None, :1], time)
        velocity, first, second, growth = self.field(x, now, context, present)
        first, second = _silu_slope(first), _silu_slope(second)
        entry = self.first.weight[:, self.offset :]
        if present is None:
            paths = self.second.weight * (entry @ self.weight).t()
            return velocity, ((second @ paths) * first).sum(1) + growth.sum()
        # Each row has its own set of columns, so the Jacobian's diagonal is needed cell by cell.
        through = (first[:, None] * entry.t()) @ self.second.weight.t()
        diagonal = (through * self.weight * second[:, None]).sum(2) + growth
        return velocity, (diagonal * present).sum(1)

    def map_rows(self, x: Tensor, context: Tensor | None, present: Tensor | None, invert: bool) -> Mapped:
        log_det = torch.zeros_like(x[:, 0])
        for step in range(self.steps):
            index = self.steps - step if invert else step
            start = (index / self.steps) ** 1.5
            size = ((index - 1 if invert else index + 1) / self.steps) ** 1.5 - start
            v1, d1 = self.rates(x, start, context, present)
            v2, d2 = self.rates(x + v1 * (size / 2), start + size / 2, context, present)
            v3, d3 = self.rates(x + v2 * (size / 2), start + size / 2, context, present)
            v4, d4 = self.rates(x + v3 * size, start + size, context, present)
            x = x + (v1 + 2 * (v2 + v3) + v4) * (size / 6)
            log_det = log_det + (d1 + 2 * (d2 + d3) + d4) * (size / 6)
        return x, log_det

    def matching_loss(
        self, x: Tensor, context: Tensor | None, present: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """Each row's squared error against the velocity of a quarter circle from the row to fresh noise."""
        noise = masked(torch.randn(x.shape, generator=generator, device=x.device), present)
        time = torch.rand(len(x), 1, generator=generator, device=x.device) ** 1.5
        cos, sin = torch.cos(time * (math.pi / 2)), torch.sin(time * (math.pi / 2))
        velocity = self.field(cos * x + sin * noise, time, context, present)[0]
        return (velocity - (cos * noise - sin * x) * (math.pi / 2)).square().sum(1)


def _silu_slope(x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return gate * (1 + x * (1 - gate))
