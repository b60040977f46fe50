"""The planar layer (Rezende and Mohamed, 2015)."""

import torch
from torch import Tensor

from flowgauge.models.layers.base import Layer, Mapped, masked
from flowgauge.models.layers.weights import uniform, zeros


class Planar(Layer):
    """y = x + u tanh(w.x + b), with u corrected along w so that c = w.u > -1, which makes it invertible.

    The inverse solves a + c tanh(a) = w.y + b by Newton's method, from the root that it has with tanh
    straightened into a ramp. That start lies on the side from which no step overshoots.
    """

    def __init__(self, columns: int, context: int = 0) -> None:
        super().__init__()
        self.w = uniform(1, columns, bound=2 * columns**-0.5)
        self.u = zeros(1, columns)
        self.b = uniform(1, 1, bound=1.5)
        self.context_weight = uniform(context, 1, bound=max(context, 1) ** -0.5)

    def plane(self, context: Tensor | None, present: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """u, b and c, for each row's own context and columns."""
        w, u = masked(self.w, present), masked(self.u, present)
        raw = (w * u).sum(1, keepdim=True)
        # Equal to `raw` from 0 up, and falling to just above -1 below that.
        corrected = raw + 0.99 * (raw.clamp(max=0.0) / 0.99).exp() - 0.99 - raw.clamp(max=0.0)
        u = u + (corrected - raw) * w / (w * w).sum(1, keepdim=True).clamp(min=1e-12)
        return u, self.b if context is None else context @ self.context_weight + self.b, corrected

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        u, b, c = self.plane(context, present)
        bend = torch.tanh(x @ self.w.t() + b)
        return _moved(x, bend, u, present), ((1 + c) - c * bend * bend).log().sum(1)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        u, b, c = self.plane(context, present)
        target, steepest = x @ self.w.t() + b, 1 + c
        a = target - c * (target / steepest).clamp(-1.0, 1.0)
        for _ in range(7):  # enough for float32 up to c = 1000
            bend = torch.tanh(a)
            pull = c * bend
            a = a - (a + pull - target) / (steepest - pull * bend)
        bend = torch.tanh(a)
        return _moved(x, bend, -u, present), -(steepest - c * bend * bend).log().sum(1)


def _moved(x: Tensor, bend: Tensor, u: Tensor, present: Tensor | None) -> Tensor:
    # Where all rows share u, a matrix product is quicker than broadcasting.
    return x + (bend @ u if present is None else bend * u)
