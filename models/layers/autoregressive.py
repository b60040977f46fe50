"""The masked autoregressive layer (Papamakarios, Pavlakou and Murray, 2017). `Inverted`, it is IAF's."""

from itertools import accumulate
from typing import Final

import torch
from torch import Tensor

from flowgauge.models.layers.affine import Affine
from flowgauge.models.layers.base import Layer, Mapped, cellwise_result, masked
from flowgauge.models.layers.made import MADE, share_out
from flowgauge.models.layers.spline import Spline
from flowgauge.models.layers.weights import derived, zeros

# Wider rows go in blocks of columns, which bounds the length of the sequential direction.
MAX_STEPS = 64


class Autoregressive(Layer):
    """Map each column by parameters computed from the columns before it (after it, with `flip`)."""

    flip: Final[bool]

    def __init__(
        self,
        columns: int,
        transform: Affine | Spline,
        hidden: int = 128,
        context: int = 0,
        flip: bool = False,
    ) -> None:
        super().__init__()
        self.flip = flip
        self.sizes = share_out(columns, min(columns, MAX_STEPS))
        self.edges = [0, *accumulate(self.sizes)]
        self.transform = transform
        self.network = MADE(self.sizes, hidden, context)
        self.weight = zeros(transform.size, columns, self.network.hidden)
        self.bias = zeros(transform.size, columns)
        self.mask = derived(self.network.output_mask(self.sizes))

    def ordered(self, x: Tensor) -> Tensor:
        return x.flip(1) if self.flip else x

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        weight, bias = self.ordered(self.weight * self.mask), self.ordered(self.bias)
        y, log_slope = self.transform(x, self.network(x, context, self.flip), weight, bias)
        return cellwise_result(y, log_slope, present)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        present = None if present is None else self.ordered(present).t()
        columns = self.ordered(x).t()
        state = self.network.start(columns, context)
        found: list[Tensor] = []
        log_slopes: list[Tensor] = []
        for step, block in enumerate(columns.split(self.sizes)):
            if step > 0:
                state = self.network.advance(state, found[-1], step)
            start, end = self.edges[step], self.edges[step + 1]
            weight = self.weight[:, start:end, : self.network.unit_edges[step + 1]]
            y, log_slope = self.transform.inverse(block, state[2], weight, self.bias[:, start:end], True)
            found.append(masked(y, None if present is None else present[start:end]))
            log_slopes.append(log_slope)
        return self.ordered(torch.cat(found).t()), masked(torch.cat(log_slopes), present).sum(0)
