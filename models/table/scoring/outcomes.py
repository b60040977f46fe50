"""Categories, flags and gaps: values, and pairs of values, that the fitting rows seldom or never held."""

from typing import Final

import torch
from torch import Tensor, nn


def codes_of(
    rows: Tensor, columns: Tensor, origins: Tensor, gains: Tensor, tolerances: Tensor, last: Tensor
) -> Tensor:
    places = (rows.index_select(1, columns) - origins) * gains
    codes = torch.minimum(places.round(), last).clamp(min=0.0)
    others = places.isnan().double() + (last + 1)
    return torch.where((places - codes).abs() <= tolerances, codes, others)


class Outcomes(nn.Module):
    """The largest surprise of a row's gaps, discrete values and pairs of them, in nats.

    A value in one of `columns` is origin + code / gain, with a code from 0 to `last`. Any other value gets
    the code after that, and a gap the next. `strides` and `starts` turn the codes into places in `table`.
    """

    has_table: Final[bool]

    def __init__(
        self,
        gap_surprises: Tensor,
        columns: Tensor,
        origins: Tensor,
        gains: Tensor,
        tolerances: Tensor,
        last: Tensor,
        strides: Tensor,
        starts: Tensor,
        table: Tensor,
    ) -> None:
        super().__init__()
        self.gap_surprises, self.columns = nn.Buffer(gap_surprises), nn.Buffer(columns)
        self.origins, self.gains = nn.Buffer(origins), nn.Buffer(gains)
        self.tolerances, self.last = nn.Buffer(tolerances), nn.Buffer(last)
        self.strides, self.starts, self.table = nn.Buffer(strides), nn.Buffer(starts), nn.Buffer(table)
        self.has_table, self.tables = len(starts) > 0, len(starts)
        # A table reads a code or two. A product with all the strides would grow with the square of the width.
        self.reads = int((strides != 0).sum(0).max()) if self.has_table else 0
        own_strides, sources = strides.topk(self.reads, 0)
        self.own_strides = nn.Buffer(own_strides.flatten(), persistent=False)
        self.sources = nn.Buffer(sources.flatten(), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return self.each(rows).amax(1, True)

    def each(self, rows: Tensor) -> Tensor:
        """The surprise of each column's gap, and then of each table."""
        surprises = rows.isnan().float() * self.gap_surprises
        if self.has_table:
            codes = codes_of(rows, self.columns, self.origins, self.gains, self.tolerances, self.last)
            steps = codes.index_select(1, self.sources) * self.own_strides
            places = (steps.reshape(-1, self.reads, self.tables).sum(1) + self.starts).long()
            surprises = torch.cat([surprises, self.table[places]], 1)
        return surprises
