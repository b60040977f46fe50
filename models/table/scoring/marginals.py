"""Each feature taken alone: where its value lies among the fitting rows' values."""

import torch
from torch import Tensor, nn

CURVES = ("rank", "rarity", "extremity", "gap")


class Marginals(nn.Module):
    """`curves` is [points, CURVES * features], tabulated at even steps of x / (1 + |x|) from -1 to 1.

    That scale takes in every number, and needs no function that engines round differently.
    """

    def __init__(self, curves: Tensor) -> None:
        super().__init__()
        self.curves = nn.Buffer(curves)
        self.middle = (len(curves) - 1) / 2
        self.width = curves.shape[1] // len(CURVES)
        # A feature's heights and slopes at one point lie together, so one read from memory brings them.
        both = torch.cat([curves, curves.diff(dim=0, append=curves[-1:])], 1).unflatten(1, (-1, self.width))
        self.table = nn.Buffer(both.permute(2, 0, 1).reshape(1, -1), persistent=False)
        self.stride = 2 * len(CURVES)
        starts = torch.arange(self.width) * len(curves) * self.stride + torch.arange(self.stride)[:, None]
        self.starts = nn.Buffer(starts.flatten(), persistent=False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rank of each feature; the sums of their rarities and their extremities; the largest gap."""
        place = features / (features.abs() + 1) * self.middle + self.middle
        point = place.floor()
        index = (point.long() * self.stride).repeat(1, 8) + self.starts
        both = self.table.gather(1, index.reshape(1, -1)).reshape(-1, 8 * self.width)
        heights, slopes = both.split([4 * self.width, 4 * self.width], 1)
        values = heights + slopes * (place - point).repeat(1, 4)
        ranks, rarities, extremities, gaps = values.split([self.width, self.width, self.width, self.width], 1)
        return ranks, rarities.sum(1, True), extremities.sum(1, True), gaps.amax(1, True)
