"""PatchCore (Roth et al., 2022) at anomalib's defaults, for timing only: its weights and memory are random.

Images of 256 x 256 go through a Wide ResNet-50-2 up to its third stage. Each of the 1,024 patches is then
compared with a memory of a tenth of all training patches. The reweighting of the top patch is left out.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

SIDE, PATCHES, FEATURES, KEPT = 256, 1024, 1536, 0.1
BATCH_IMAGES = 8


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        width = outputs // 2
        self.steps = nn.Sequential(
            *(convolution(inputs, width, 1), nn.ReLU(inplace=True)),
            *(convolution(width, width, 3, stride), nn.ReLU(inplace=True)),
            convolution(width, outputs, 1),
        )
        self.shortcut = nn.Identity() if inputs == outputs else convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.steps(x).add_(self.shortcut(x)).relu_()


def stage(inputs: int, outputs: int, blocks: int, stride: int) -> nn.Module:
    return nn.Sequential(
        Bottleneck(inputs, outputs, stride), *(Bottleneck(outputs, outputs) for _ in range(blocks - 1))
    )


class PatchCore:
    def __init__(self, training_images: int, device: str = "cpu") -> None:
        stem = convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.early = nn.Sequential(*stem, stage(64, 256, 3, 1), stage(256, 512, 4, 2)).to(device).eval()
        self.late = stage(512, 1024, 6, 2).to(device).eval()
        self.memory = torch.randn(int(KEPT * PATCHES * training_images), FEATURES, device=device)
        self.lengths = self.memory.square().sum(1)

    @torch.no_grad()
    @torch.backends.cudnn.flags(enabled=True, allow_tf32=True)  # torch's default, which flowgauge turns off
    def __call__(self, files: list[Path]) -> Tensor:
        """The heat maps."""
        images = [
            Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR) for file in files
        ]
        maps = []
        pixels = torch.from_numpy(np.stack(images)).to(self.memory.device)
        for batch in (pixels.permute(0, 3, 1, 2) / 255).split(BATCH_IMAGES):
            early = self.early(batch)
            late = interpolate(avg_pool2d(self.late(early), 3, 1, 1), early.shape[2:], mode="bilinear")
            for patches in torch.cat([avg_pool2d(early, 3, 1, 1), late], 1).flatten(2).mT:
                least = torch.addmm(self.lengths, patches, self.memory.T, alpha=-2).amin(1)
                maps.append((least + patches.square().sum(1)).sqrt().reshape(1, *early.shape[2:]))
        return interpolate(torch.stack(maps), [SIDE, SIDE]).cpu()
