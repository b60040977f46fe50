"""Glow (Kingma and Dhariwal, 2018): a multi-scale flow over an image's pixels."""

import math
from typing import Final

import torch
from torch import Tensor, nn

from flowgauge.models.flow import Flow
from flowgauge.models.layers import (
    ActNorm,
    Convolution1x1,
    ConvolutionalCoupling,
    ImageActNorm,
    Layer,
    Split,
    Squeeze,
)
from flowgauge.models.layers.spatial.pixelwise import Shape
from flowgauge.models.layers.weights import uniform

MAX_LEVELS = 4


def count_levels(height: int, width: int) -> int:
    """One for each time that both sides can be halved, down to 4 pixels."""
    levels = 1
    while levels < MAX_LEVELS and all(
        side % 2 ** (levels + 1) == 0 and side >= 2 ** (levels + 3) for side in (height, width)
    ):
        levels += 1
    return levels


def multiscale_flow(shape: Shape, levels: int, steps: int, hidden: int) -> Flow:
    height, width, channels = folded = (shape[0] // 2, shape[1] // 2, 4 * shape[2])
    layers: list[Layer] = [Squeeze(shape)]
    for _ in range(steps):
        layers.append(
            Flow([ImageActNorm(folded), Convolution1x1(folded), ConvolutionalCoupling(folded, hidden)])
        )
    if levels == 1:
        return Flow(layers)
    rest = multiscale_flow((height, width, channels // 2), levels - 1, steps, hidden)
    # The half that is set aside is Gaussian given the other half, which is one more, linear coupling.
    return Flow([*layers, ConvolutionalCoupling(folded, 0), Split(folded, rest)])


class ImageGlow(nn.Module):
    """A density of flattened images whose pixel k covers the values from k to k + 1.

    Training spreads each pixel over its unit at random. Scoring uses one fixed draw, `offsets`, so that an
    image always scores the same; the middle of the unit would make flat areas smoother than any in training.
    """

    margin: Final[float] = 0.05  # the logit's range reaches this far past 0 and 256
    least_log_prob: Final[float] = -1e9

    def __init__(self, shape: Shape, steps: int, hidden: int) -> None:
        super().__init__()
        self.shape, self.hidden = shape, hidden
        self.width = math.prod(shape)
        scales = multiscale_flow(shape, count_levels(*shape[:2]), steps, hidden)
        # Convolutions treat all places alike; the last layer gives each its own mean and spread.
        self.flow = Flow([*scales.layers, ActNorm(self.width)])
        # Clear of the unit's ends, so that decoding returns to the same pixel in spite of rounding.
        self.offsets = nn.Buffer(uniform(self.width, bound=0.48).detach() + 0.5)

    def logit(self, values: Tensor) -> tuple[Tensor, Tensor]:
        above, below = (values + self.margin).log(), (256 - values + self.margin).log()
        return above - below, (math.log(256 + 2 * self.margin) - above - below).sum(1)

    def to_pixels(self, logits: Tensor) -> Tensor:
        values = logits.nan_to_num().sigmoid() * (256 + 2 * self.margin) - self.margin
        return values.clamp(0, 255).to(torch.uint8)

    def log_density(self, values: Tensor) -> Tensor:
        logits, log_det = self.logit(values)
        return self.flow.log_prob(logits) + log_det

    def forward(self, pixels: Tensor) -> Tensor:
        log_prob = self.log_density(pixels.float() + self.offsets)
        # The comparison is false for NaN too, which overflow far from the data can produce.
        return torch.where(log_prob > self.least_log_prob, log_prob, self.least_log_prob)

    def sample(self, noise: Tensor) -> Tensor:
        return self.to_pixels(self.flow.inverse(noise.float())[0])

    def encode(self, pixels: Tensor) -> list[Tensor]:
        return self.flow.path(self.logit(pixels.float() + self.offsets)[0], None, None, False)


def bits_per_dimension(log_prob: float, values: int) -> float:
    return -log_prob / values / math.log(2)
