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
        self.slopes = nn.Buffer(curves.diff(dim=0, append=curves[-1:]), persistent=False)
        self.middle = (len(curves) - 1) / 2
        self.width = curves.shape[1] // len(CURVES)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rank of each feature; the sums of their rarities and their extremities; the largest gap."""
        place = features / (features.abs() + 1) * self.middle + self.middle
        place = torch.cat([place, place, place, place], 1)
        point = place.floor()
        index = point.long()
        values = self.curves.gather(0, index) + self.slopes.gather(0, index) * (place - point)
        ranks, rarities, extremities, gaps = values.split([self.width, self.width, self.width, self.width], 1)
        return ranks, rarities.sum(1, True), extremities.sum(1, True), gaps.amax(1, True)
