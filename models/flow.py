"""A normalizing flow: layers that take rows to a standard normal."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from flowgauge.models.layers.base import Layer, Mapped


class Flow(Layer):
    """Layers in order from data to noise. A flow is itself a layer, with the same arguments."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        log_dets: list[Tensor] = []
        for layer in self.layers:
            x, log_det = layer(x, context, present)
            log_dets.append(log_det)
        return x, _total(log_dets)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        log_dets: list[Tensor] = []
        for layer in self.layers[::-1]:
            x, log_det = layer.inverse(x, context, present)  # type: ignore[operator]
            log_dets.append(log_det)
        return x, _total(log_dets)

    def log_prob(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Tensor:
        noise, log_det = self.forward(x, context, present)
        return _normal_log_prob(noise, present) + log_det

    def sample(
        self, noise: Tensor, context: Tensor | None = None, present: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The rows that standard normal `noise` maps to, and their log-density."""
        x, log_det = self.inverse(noise, context, present)
        return x, _normal_log_prob(noise, present) - log_det

    def path(self, x: Tensor, context: Tensor | None, present: Tensor | None, invert: bool) -> list[Tensor]:
        """The starting points, then the points after each layer."""
        points = [x]
        if invert:
            for layer in self.layers[::-1]:
                points.append(layer.inverse(points[-1], context, present)[0])  # type: ignore[operator]
        else:
            for layer in self.layers:
                points.append(layer(points[-1], context, present)[0])
        return points

    def initialise(self, x: Tensor, present: Tensor | None = None, context: Tensor | None = None) -> None:
        for layer in self.layers:
            layer.initialise(x, present)  # type: ignore[operator]
            x = layer(x, context, present)[0]

    def loss(
        self, x: Tensor, context: Tensor | None, present: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """What training minimises, for each row."""
        return -self.log_prob(x, context, present)

    def finish(self, x: Tensor, context: Tensor | None, present: Tensor | None) -> dict[str, float]:
        """Settle what training leaves open, on validation rows, and return facts for the manifest."""
        return {}

    def restore(self, facts: Mapping[str, Any]) -> None:
        """Take back what `finish` settled."""


def _total(terms: list[Tensor]) -> Tensor:
    total = terms[0]
    for term in terms[1:]:
        total = total + term
    return total


def _normal_log_prob(noise: Tensor, present: Tensor | None) -> Tensor:
    constant = math.log(2 * math.pi)
    if present is None:
        return -0.5 * (noise * noise + constant).sum(1)
    return -0.5 * (noise * noise + constant * present).sum(1)
