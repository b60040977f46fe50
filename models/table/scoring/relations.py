"""Linear relations that nearly hold in every normal row, such as a total and its parts."""

import torch
from torch import Tensor, nn

from flowgauge.models.table.scoring.views import Ranges


class Relations(nn.Module):
    """How far a row's slack in some relation lies outside the slacks seen, as `Ranges` measures it.

    `weights` [columns, relations] gives the slacks from the standardised `columns`.
    """

    def __init__(self, columns: Tensor, mean: Tensor, gain: Tensor, weights: Tensor, ranges: Ranges) -> None:
        super().__init__()
        self.columns, self.mean, self.gain = nn.Buffer(columns), nn.Buffer(mean), nn.Buffer(gain)
        self.weights, self.ranges = nn.Buffer(weights), ranges

    def forward(self, rows: Tensor) -> Tensor:
        # In float64, since a slack is a small difference of large numbers.
        slacks = (((rows.index_select(1, self.columns) - self.mean) * self.gain) @ self.weights).float()
        # Only a gap or an overflow gives NaN, and either is flagged on its own account.
        return self.ranges(torch.where(slacks.isnan(), 0.0, slacks).clamp(-1e9, 1e9))
