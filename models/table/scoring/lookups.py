"""Numbers that a category nearly decides: a product's price, a station's height."""

import torch
from torch import Tensor, nn


class Lookups(nn.Module):
    """The largest distance of a number from its category's usual one, in units of the usual such distance.

    Each lookup reads a code from one of `categories`, and a number from one of `numbers`, whose feature is at
    one of `places`. Its part of `centres` and `gains` begins at `starts`, and its `last` entry there stands
    for an unknown category. A gain of 0 excuses a category.
    """

    def __init__(
        self,
        categories: Tensor,
        numbers: Tensor,
        places: Tensor,
        starts: Tensor,
        last: Tensor,
        centres: Tensor,
        gains: Tensor,
    ) -> None:
        super().__init__()
        self.categories, self.numbers = nn.Buffer(categories), nn.Buffer(numbers)
        self.places, self.starts, self.last = nn.Buffer(places), nn.Buffer(starts), nn.Buffer(last)
        self.centres, self.gains = nn.Buffer(centres), nn.Buffer(gains)

    def forward(self, rows: Tensor, robust: Tensor) -> Tensor:
        codes = rows.index_select(1, self.categories)
        entries = (torch.where((codes >= 0) & (codes < self.last), codes, self.last) + self.starts).long()
        slacks = (robust.index_select(1, self.places) - self.centres[entries]).abs() * self.gains[entries]
        return torch.where(rows.index_select(1, self.numbers).isnan(), 0.0, slacks).amax(1, True)
