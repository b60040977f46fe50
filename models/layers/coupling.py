"""The coupling layer (Dinh, Krueger and Bengio, 2015)."""

from typing import Final

import torch
from torch import Tensor

from flowgauge.models.layers.affine import Affine
from flowgauge.models.layers.base import Layer, Mapped, cellwise_result
from flowgauge.models.layers.spline import Spline
from flowgauge.models.layers.weights import Dense, with_context, zeros


class Coupling(Layer):
    """Map the second half of the columns (the first, with `flip`) by parameters computed from the other."""

    flip: Final[bool]
    alone: Final[bool]

    def __init__(
        self,
        columns: int,
        transform: Affine | Spline,
        hidden: int = 128,
        context: int = 0,
        flip: bool = False,
    ) -> None:
        super().__init__()
        self.alone = columns == 1
        self.flip = flip
        self.halves = [columns // 2, columns - columns // 2]
        # A single column has no other half: a constant stands in for it.
        kept, changed = (1, 1) if self.alone else self.halves[:: -1 if flip else 1]
        self.transform = transform
        self.first = Dense(context + kept, hidden)
        self.second = Dense(hidden, hidden)
        self.weight = zeros(transform.size, changed, hidden)
        self.bias = zeros(transform.size, changed)

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The half that is kept, and the half that changes."""
        if self.alone:
            return torch.ones_like(x), x
        first, second = x.split(self.halves, 1)
        return (second, first) if self.flip else (first, second)

    def map_rows(self, x: Tensor, context: Tensor | None, present: Tensor | None, invert: bool) -> Mapped:
        kept, changed = self.split(x)
        hidden = self.second(self.first(with_context(kept, context)).relu()).relu()
        if invert:
            changed, log_slope = self.transform.inverse(changed, hidden, self.weight, self.bias)
        else:
            changed, log_slope = self.transform(changed, hidden, self.weight, self.bias)
        present = None if present is None else self.split(present)[1]
        changed, log_det = cellwise_result(changed, log_slope, present)
        if self.alone:
            return changed, log_det
        return torch.cat([changed, kept] if self.flip else [kept, changed], 1), log_det
