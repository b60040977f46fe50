"""Float64 rows taken apart into what the networks see, and put together again."""

from typing import Final, NamedTuple, Optional

import numpy as np
import torch
from torch import Tensor, nn

from flowgauge.models.layers.base import masked
from flowgauge.models.layers.weights import derived
from flowgauge.models.table.column import Column


class Cells(NamedTuple):
    scaled: Tensor  # [rows, numbers]: the continuous columns as `Column` calls t
    numbers: Tensor  # the same, warped and standardised; 0 where absent
    log_jacobian: Tensor  # [rows] or [1]: from the user's units to `numbers`
    present: Optional[Tensor]  # noqa: UP045 - None if no continuous column has gaps or levels
    states: Optional[Tensor]  # noqa: UP045 - [rows, outcomes], one-hot levels and gaps; None if there are none
    unseen: Tensor  # [rows]: how many cells have an outcome that the fitting rows never showed
    far: Tensor  # [rows]: how many numbers were saturated


class TableCodec(nn.Module):
    """The codec of the columns at `indices` of a row.

    With no continuous column there is still one number, always absent, so that no tensor is empty.
    """

    has_states: Final[bool]
    has_mask: Final[bool]
    has_warp: Final[bool]
    snaps: Final[bool]
    picks_columns: Final[bool]
    picks_numbers: Final[bool]
    common_limit: Final[float] = 1e3

    def __init__(self, all_columns: list[Column], indices: list[int]) -> None:
        super().__init__()
        columns = [all_columns[index] for index in indices]
        slots = [slot for slot, column in enumerate(columns) if column.continuous] or [0]
        numbers = [columns[slot] for slot in slots]
        self.number_count = len(slots)
        self.outcome_counts = [len(column.levels) + column.missing for column in columns]
        self.has_states = any(self.outcome_counts)
        self.has_mask = any(self.outcome_counts[slot] for slot in slots)
        self.has_warp = any(column.warped for column in numbers)
        self.snaps = any((c.decimals, c.lowest, c.highest) != (None,) * 3 for c in numbers)
        self.picks_columns = len(indices) != len(all_columns)
        self.picks_numbers = len(slots) != len(columns)

        self.indices, self.number_indices = _keep(indices, torch.int64), _keep(slots, torch.int64)
        places = np.searchsorted(slots, range(len(columns))).clip(max=len(slots) - 1)
        self.number_slots = _keep(places, torch.int64)
        self.continuous = _keep([column.continuous for column in columns])
        self.centre = _keep([column.centre for column in numbers], torch.float64)
        self.scale = _keep([column.scale for column in numbers], torch.float64)
        self.limit = _keep([column.limit for column in numbers])
        self.warped = _keep([column.warped for column in numbers])
        self.mean = _keep([column.mean for column in numbers])
        self.deviation = _keep([column.deviation for column in numbers])
        self.resolution = _keep([column.resolution / column.scale for column in numbers])
        self.grid = _keep([0.0 if c.decimals is None else 10.0**c.decimals for c in numbers], torch.float64)
        self.lowest = _keep([-np.inf if c.lowest is None else c.lowest for c in numbers], torch.float64)
        self.highest = _keep([np.inf if c.highest is None else c.highest for c in numbers], torch.float64)

        def by_outcome(levels: list[np.ndarray]) -> np.ndarray:
            gaps = [[np.nan] * column.missing for column in columns]
            return np.concatenate([part for pair in zip(levels, gaps, strict=True) for part in pair])

        owners = np.repeat(range(len(columns)), self.outcome_counts)
        values = by_outcome([np.array(column.levels) for column in columns])
        self.owners = _keep(owners, torch.int64)
        self.membership = _keep(owners[:, None] == np.arange(len(columns)))
        self.low = _keep(by_outcome([column.level_ranges()[0] for column in columns]), torch.float64)
        self.high = _keep(by_outcome([column.level_ranges()[1] for column in columns]), torch.float64)
        self.is_gap = _keep(np.isnan(values), torch.bool)
        self.outcome_values = _keep([0.0, *values], torch.float64)
        self.outcome_numbers = _keep(range(1, len(values) + 1))

    def own_columns(self, rows: Tensor) -> Tensor:
        return rows.index_select(1, self.indices) if self.picks_columns else rows

    def own_numbers(self, cells: Tensor) -> Tensor:
        return cells.index_select(1, self.number_indices) if self.picks_numbers else cells

    def states_of(self, cells: Tensor) -> Tensor | None:
        if not self.has_states:
            return None
        spread = cells.index_select(1, self.owners)
        return (((spread >= self.low) & (spread <= self.high)) | (spread.isnan() & self.is_gap)).float()

    def present_of(self, states: Tensor | None) -> Tensor | None:
        if self.has_mask and states is not None:
            return self.own_numbers(self.continuous[None]) * (1 - states @ self.own_numbers(self.membership))
        return None

    def forward(self, rows: Tensor) -> Cells:
        cells = self.own_columns(rows)
        states = self.states_of(cells)
        present = self.present_of(states)
        # Float64 takes out the offset; what is left fits float32, or overflows to be saturated.
        # The unit puts every column's limit at one value, which engines compare with far more quickly.
        unit = self.limit / self.common_limit
        scaled = ((self.own_numbers(cells) - self.centre) * (self.scale * unit).reciprocal()).float()
        gaps = scaled.isnan()
        scaled = torch.where(gaps, 0.0, scaled)
        far = masked((scaled.abs() > self.common_limit).float(), present).sum(1)
        scaled = masked(scaled.clamp(-self.common_limit, self.common_limit) * unit, present)
        numbers, log_jacobian = self.warp(scaled, present)
        if states is None:
            unseen = gaps.float().sum(1)
        else:
            needs_state = torch.maximum(cells.isnan().float(), 1 - self.continuous)
            unseen = (needs_state * (1 - states @ self.membership)).sum(1)
        return Cells(scaled, numbers, log_jacobian, present, states, unseen, far)

    def warp(self, scaled: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
        log_slope = -(self.scale.log().float() + self.deviation.log())[None]
        numbers = scaled
        if self.has_warp:
            size = (scaled.abs() + 1).log() * self.warped
            numbers = scaled * (1 - self.warped) + size * scaled.sign()
            log_slope = log_slope - size
            numbers = (numbers - self.mean) / self.deviation
        return masked(numbers, present), masked(log_slope, present).sum(1)

    def unwarp(self, numbers: Tensor) -> Tensor:
        """Undo `warp`, to `scaled` within the limits."""
        if self.has_warp:
            numbers = numbers * self.deviation + self.mean
            grown = (numbers.abs().clamp(max=80.0).exp() - 1) * numbers.sign()
            numbers = numbers * (1 - self.warped) + grown * self.warped
        return torch.minimum(torch.maximum(numbers, -self.limit), self.limit)

    def to_values(self, scaled: Tensor) -> Tensor:
        return scaled.double() * self.scale + self.centre

    def snap(self, values: Tensor) -> Tensor:
        """Round values as their columns were written, and keep them within the columns' bounds."""
        grid = self.grid.clamp(min=1.0)
        values = torch.where(self.grid > 0, (values * grid).round() / grid + 0.0, values)
        return torch.minimum(torch.maximum(values, self.lowest), self.highest)

    def assemble(self, values: Tensor, states: Tensor | None) -> Tensor:
        """This codec's columns, from the continuous ones' `values` and the levels and gaps in `states`."""
        cells = values.index_select(1, self.number_slots) if self.picks_numbers else values
        if states is None:
            return cells
        outcome = ((states * self.outcome_numbers) @ self.membership).long()
        return torch.where(outcome > 0, self.outcome_values[outcome], cells)

    def replace_numbers(self, cells: Tensor, values: Tensor, present: Tensor | None) -> Tensor:
        """`cells` with `values` in place of the numbers that are present, and all else unchanged."""
        if present is not None:
            values = torch.where(present > 0, values, self.own_numbers(cells))
        return torch.where(self.continuous > 0, values.index_select(1, self.number_slots), cells)


def _keep(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
    return derived(torch.tensor(np.array(values), dtype=dtype))
