"""Activation normalisation (Kingma and Dhariwal, 2018)."""

import torch
from torch import Tensor

from flowgauge.models.layers.base import Layer, Mapped, cellwise_result
from flowgauge.models.layers.weights import zeros


class ActNorm(Layer):
    """y = x exp(s) + b for each column, starting from the values that standardise the training rows."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.log_scale = zeros(1, columns)
        self.shift = zeros(1, columns)

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return cellwise_result(x * self.log_scale.exp() + self.shift, self.log_scale, present)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return cellwise_result((x - self.shift) * (-self.log_scale).exp(), -self.log_scale, present)

    def initialise(self, x: Tensor, present: Tensor | None = None) -> None:
        weight = torch.ones_like(x) if present is None else present
        count = weight.sum(0).clamp(min=1)
        mean = x.sum(0) / count
        deviation = (((x - mean).square() * weight).sum(0) / count).sqrt()
        deviation = torch.where(deviation > 1e-3, deviation, 1.0)
        self.log_scale.data.copy_(-deviation.log())
        self.shift.data.copy_(-mean / deviation)
