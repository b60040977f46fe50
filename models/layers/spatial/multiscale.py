"""Layers that take an image to a coarser scale (Dinh, Sohl-Dickstein and Bengio, 2017)."""

import torch
from torch import Tensor

from flowgauge.models.layers.base import Layer, Mapped
from flowgauge.models.layers.spatial.pixelwise import Shape


class Squeeze(Layer):
    """Fold each 2x2 block of pixels into one pixel with four times the channels."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        height, width, channels = shape
        self.fine = [-1, height // 2, 2, width // 2, 2 * channels]
        self.coarse = [-1, height // 2, width // 2, 2, 2 * channels]

    def map_rows(self, x: Tensor, context: Tensor | None, present: Tensor | None, invert: bool) -> Mapped:
        blocks = x.reshape(self.coarse if invert else self.fine)
        return blocks.transpose(2, 3).flatten(1), torch.zeros_like(x[:, 0])


class Split(Layer):
    """Pass the first half of the channels on to `rest`, and set the other aside at the end of the row."""

    def __init__(self, shape: Shape, rest: Layer) -> None:
        super().__init__()
        self.rest = rest
        self.halves = [-1, shape[0] * shape[1], 2, shape[2] // 2]
        self.one_half = [-1, shape[0] * shape[1], shape[2] // 2]

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kept, aside = x.reshape(self.halves).unbind(2)
        return kept.flatten(1), aside.flatten(1)

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        kept, aside = self.split(x)
        kept, log_det = self.rest(kept)
        return torch.cat([kept, aside], 1), log_det

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        size = self.one_half[1] * self.one_half[2]
        kept, log_det = self.rest.inverse(x[:, :size])
        halves = [kept.reshape(self.one_half), x[:, size:].reshape(self.one_half)]
        return torch.cat(halves, 2).flatten(1), log_det

    def initialise(self, x: Tensor, present: Tensor | None = None) -> None:
        self.rest.initialise(self.split(x)[0])
