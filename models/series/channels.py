"""Windows as channels: numbers on one scale, whatever their column and their series."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import torch
from torch import Tensor

from flowgauge.models.layers.weights import derived
from flowgauge.models.series.fitted import Fitted
from flowgauge.models.table.column import Column

CATEGORY_CHANNELS = 4


def channels_of(columns: Sequence[Column]) -> list[tuple[int, int]]:
    """For each channel, the index of its column, and the code of its category or -1."""
    channels = []
    for index, column in enumerate(columns):
        codes = [-1]
        if column.kind == "category" and column.levels:
            count = min(CATEGORY_CHANNELS, len(column.levels))
            codes = [int(code) for code in column.usual_values()[:count]]
        channels += [(index, code) for code in codes]
    return channels


class Signals(NamedTuple):
    """[rows, channels, slots], the newest slot first, except where one slot is said."""

    present: Tensor  # 1 or 0
    values: Tensor  # standardised, less `baseline`; 0 where absent
    adjusted: Tensor  # the same, with the season taken out
    level: Tensor  # one slot: the mean of the earlier slots, with the season taken out
    baseline: Tensor  # one slot, float64: in the user's units, what an adjusted value of 0 stands for now
    unit: Tensor  # one slot, float64: and what a change of 1 stands for


class Channels(Fitted):
    """A number or a flag is one channel. A category gives one for each of its commonest values.

    Only the earlier slots decide `level`, `baseline` and `unit`, so a density may depend on them. Values are
    taken from the level in float64, which keeps the small steps of a series that has wandered far.
    """

    limit: Final[float] = 1e4  # standard deviations
    has_categories: Final[bool]
    has_series: Final[bool]
    has_seasons: Final[bool]

    sources: Tensor  # [channels]: the column of each
    matches: Tensor  # [channels, 1]: the category's code, or -1
    # These are [series codes, channels, 1].
    centres: Tensor
    scales: Tensor
    reaches: Tensor  # how far from its centre an unknown series may have a level of its own; else 0
    # The season is a sum of waves, each the sine of a frequency times the time, plus a phase.
    frequencies: Tensor  # [waves, 1]
    phases: Tensor
    amplitudes: Tensor  # [channels, waves]

    def __init__(self, state: Mapping[str, Any], slots: int, width: int) -> None:
        super().__init__(state)
        self.slots, self.width = slots, width
        self.has_categories = bool((self.matches >= 0).any())
        self.has_series = len(self.centres) > 1 or bool(self.reaches.any())
        self.has_seasons = bool(self.amplitudes.any())
        self.earlier = derived((torch.arange(slots)[:, None] > 0).double())

    def waves(self, times: Tensor) -> Tensor:
        """From [rows, 1, slots] to [rows, waves, slots]."""
        turns = times * self.frequencies
        return ((turns - turns.floor()).float() * (2 * math.pi) + self.phases).sin()

    def forward(self, windows: Tensor) -> Signals:
        readings = windows.reshape(-1, self.slots, self.width).transpose(1, 2)
        cells = readings.index_select(1, self.sources)
        known = cells == cells
        present = known.double()
        if self.has_categories:
            cells = torch.where(self.matches >= 0, (cells == self.matches).double(), cells)
        centre, unit, reach = self.centres, self.scales, self.reaches
        if self.has_series:
            code = readings[:, -1, 0].long()
            centre, unit = centre.index_select(0, code), unit.index_select(0, code)
            reach = reach.index_select(0, code)
        values = torch.where(known, (cells - centre) / unit, 0.0).clamp(-self.limit, self.limit)
        adjusted = values
        if self.has_seasons:
            times = readings[:, -2:-1]
            season = (self.amplitudes @ self.waves(torch.where(times == times, times, 0.0))).double()
            adjusted = values - season * present
            centre = centre + season[:, :, :1] * unit
        count = present @ self.earlier
        level = (adjusted @ self.earlier) / count.clamp(min=1.0)
        baseline, shift = centre + level * unit, level * present
        values, adjusted = values - shift, adjusted - shift
        if self.has_series:
            # An unknown series shows its own level. Until it does, it may be anywhere within reach.
            level = level - torch.minimum(torch.maximum(level, -reach), reach)
            widening = 1 + reach * (1 - count.clamp(max=1.0))
            values, adjusted, unit = values / widening, adjusted / widening, unit * widening
        return Signals(present.float(), values.float(), adjusted.float(), level.float(), baseline, unit)
