"""Amounts that are always positive, on the scale where a product is a sum and a wrong unit is a step."""

from typing import Final

import torch
from torch import Tensor, nn


class Magnitudes(nn.Module):
    """The logarithms of the `columns`, each in units of its median, which a gap counts as.

    Zero and negative numbers have none, and get that of the column's entry in `floors`.
    """

    bound: Final[float] = 1e30

    def __init__(self, columns: Tensor, medians: Tensor, floors: Tensor) -> None:
        super().__init__()
        self.columns, self.medians, self.floors = nn.Buffer(columns), nn.Buffer(medians), nn.Buffer(floors)

    def forward(self, rows: Tensor) -> Tensor:
        ratios = (rows.index_select(1, self.columns) * self.medians.reciprocal()).float()
        ratios = torch.where(ratios.isnan(), 1.0, ratios)
        return torch.maximum(ratios, self.floors).clamp(max=self.bound).log()
