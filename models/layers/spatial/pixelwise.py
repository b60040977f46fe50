"""Layers of table rows, applied to the channels of every pixel (Kingma and Dhariwal, 2018).

To an image layer a row is an image of `shape` (height, width, channels), flattened in that order.
Images have no gaps and no context, so those arguments are not used.
"""

import torch
from torch import Tensor, nn

from flowgauge.models.layers.actnorm import ActNorm
from flowgauge.models.layers.base import Layer, Mapped
from flowgauge.models.layers.linear import LULinear
from flowgauge.models.layers.weights import uniform

Shape = tuple[int, int, int]


class Pixelwise(Layer):
    """`layer` on each pixel alone. Its log-determinant must be the same for all rows."""

    def __init__(self, shape: Shape, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        self.pixels, self.channels = shape[0] * shape[1], shape[2]

    def map_rows(self, x: Tensor, context: Tensor | None, present: Tensor | None, invert: bool) -> Mapped:
        pixels = x.reshape(-1, self.channels)
        y, log_det = self.layer.inverse(pixels) if invert else self.layer(pixels)
        return y.reshape(-1, self.pixels * self.channels), log_det * self.pixels

    def initialise(self, x: Tensor, present: Tensor | None = None) -> None:
        self.layer.initialise(x.reshape(-1, self.channels))


class ImageActNorm(Pixelwise):
    """A scale and a shift for each channel, starting from those that standardise the training images."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, ActNorm(shape[2]))


class Convolution1x1(Pixelwise):
    """An invertible 1x1 convolution, parametrised by its LU factors.

    A fixed random rotation follows them, so that each coupling is given another half of the channels.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, _Rotated(LULinear(shape[2]), shape[2]))


class _Rotated(Layer):
    def __init__(self, layer: Layer, columns: int) -> None:
        super().__init__()
        self.layer = layer
        rotation, _ = torch.linalg.qr(uniform(columns, columns, bound=1.0).detach())
        self.rotation = nn.Buffer(rotation.contiguous())

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        y, log_det = self.layer(x)
        return y @ self.rotation, log_det

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return self.layer.inverse(x @ self.rotation.t())

    def initialise(self, x: Tensor, present: Tensor | None = None) -> None:
        self.layer.initialise(x)
