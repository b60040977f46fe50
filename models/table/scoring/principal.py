"""A row seen along the few directions in which rows vary most. There the noise of many readings cancels."""

import torch
from torch import Tensor, nn

from flowgauge.models.table.scoring.neighbours import Landmarks, squared_length

PRINCIPAL_PARTS = ("principal_residual", "principal_remoteness")


class Principal(nn.Module):
    """[rows, PRINCIPAL_PARTS]. `axes` takes a residual to those directions, in units of its usual size."""

    def __init__(self, landmarks: Landmarks, axes: Tensor) -> None:
        super().__init__()
        self.landmarks, self.axes = landmarks, nn.Buffer(axes)

    def forward(self, residual: Tensor, blend: Tensor) -> Tensor:
        return torch.cat([squared_length(residual @ self.axes), self.landmarks(blend)], 1)
