"""The affine coupling of an image's channels (Kingma and Dhariwal, 2018). See `pixelwise` for the layout."""

from typing import Final

import torch
from torch import Tensor, nn

from flowgauge.models.layers.base import Layer, Mapped
from flowgauge.models.layers.spatial.pixelwise import Shape
from flowgauge.models.layers.weights import uniform, zeros


class Convolution(nn.Module):
    """`nn.Conv2d` that keeps the size, with its weights drawn as `seeded` says, or all zero."""

    def __init__(self, inputs: int, outputs: int, kernel: int, zero: bool = False) -> None:
        super().__init__()
        bound = 0.0 if zero else (3 / inputs) ** 0.5 / kernel
        self.weight = uniform(outputs, inputs, kernel, kernel, bound=bound)
        self.bias = zeros(outputs)
        self.padding = kernel // 2

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.conv2d(x, self.weight, self.bias, padding=self.padding)


class ConvolutionalCoupling(Layer):
    """Shift and scale the second half of the channels, by convolutions of the first.

    These are 3x3, 1x1 and 3x3 with `hidden` channels between them, or a single 3x3 if `hidden` is 0.
    """

    max_log_scale: Final[float] = 2.0

    def __init__(self, shape: Shape, hidden: int = 64) -> None:
        super().__init__()
        self.shape = [-1, *shape]
        kept, changed = self.halves = [shape[2] // 2, shape[2] - shape[2] // 2]
        body = (
            [Convolution(kept, hidden, 3), nn.ReLU(True), Convolution(hidden, hidden, 1), nn.ReLU(True)]
            if hidden
            else []
        )
        self.network = nn.Sequential(*body, Convolution(hidden or kept, 2 * changed, 3, zero=True))

    def map_rows(self, x: Tensor, context: Tensor | None, present: Tensor | None, invert: bool) -> Mapped:
        kept, changed = x.reshape(self.shape).split(self.halves, 3)
        # Only the strides are permuted, which picks the faster channels-last kernels.
        output = self.network(kept.contiguous().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        shift, log_scale = output.split([self.halves[1], self.halves[1]], 3)
        bound = -self.max_log_scale if invert else self.max_log_scale
        log_scale = torch.tanh(log_scale / self.max_log_scale) * bound
        changed = changed * log_scale.exp() - shift if invert else (changed + shift) * log_scale.exp()
        return torch.cat([kept, changed], 3).flatten(1), log_scale.sum([1, 2, 3])
