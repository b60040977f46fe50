"""Fit Glow to images by maximum likelihood."""

from pathlib import Path

import torch
from torch import Tensor, nn

from flowgauge.models.image.glow import ImageGlow
from flowgauge.models.layers.spatial.convolutional import ConvolutionalCoupling
from flowgauge.training.optim.loop import Plan, fit
from flowgauge.training.optim.optimizer import Batch, Smoothing

DEFAULT_STEPS, DEFAULT_HIDDEN = 8, 64
BATCH_IMAGES = {"cpu": 32, "cuda": 128}
MULTIPLICATIONS = {"cpu": 1.2e12, "cuda": 6e13}  # in the forward passes of a default run
# Chosen by held-out bits per dimension on Fashion-MNIST.
LEARNING_RATE = 1e-2  # at the default width; wider networks get less in proportion
WEIGHT_DECAY = 0.05
SMOOTHING = Smoothing(0.9, 0.99, 0.05)
IMAGES_TO_INITIALISE = 512


class PixelObjective(nn.Module):
    """The negative log-likelihood in nats a value, with each pixel spread uniformly over its unit."""

    def __init__(self, glow: ImageGlow) -> None:
        super().__init__()
        self.glow = glow

    def forward(self, batch: Batch, generator: torch.Generator) -> Tensor:
        return -self.glow.log_density(dequantise(batch["pixels"], generator)) / self.glow.width


def dequantise(pixels: Tensor, generator: torch.Generator) -> Tensor:
    return pixels + torch.rand(pixels.shape, generator=generator, device=pixels.device)


def plan_glow(glow: ImageGlow, images: int, epochs: int | None) -> Plan:
    """Without `epochs`, 100 of them, cut down for many or large images, and further on a CPU."""
    device = glow.offsets.device.type
    batch = min(images, BATCH_IMAGES[device])
    steps = (epochs or 100) * (images // batch)
    if epochs is None:
        couplings = [layer for layer in glow.modules() if isinstance(layer, ConvolutionalCoupling)]
        cost = sum(
            layer.shape[1] * layer.shape[2] * weight.numel()
            for layer in couplings
            for weight in layer.parameters()
        )
        steps = max(200, min(steps, int(MULTIPLICATIONS[device] / (batch * cost))))
    rate = LEARNING_RATE * min(1, DEFAULT_HIDDEN / glow.hidden)
    return Plan(steps, batch, max(1, steps // 20), rate, WEIGHT_DECAY, smoothing=SMOOTHING)


def fit_glow(
    glow: ImageGlow,
    training: Tensor,
    validation: Tensor,
    plan: Plan,
    seed: int,
    progress: bool = False,
    checkpoints: Path | None = None,
) -> list[tuple[int, float]]:
    """Train on flattened uint8 images on the flow's device. Returns (step, validation loss) pairs."""
    generator = torch.Generator(training.device).manual_seed(seed)
    with torch.no_grad():
        glow.flow.initialise(glow.logit(dequantise(training[:IMAGES_TO_INITIALISE], generator))[0])
    data = {"pixels": training}, {"pixels": validation}
    return fit(PixelObjective(glow), *data, plan, seed, progress, checkpoints)
