"""Float64 rows taken apart into what the networks see, and put together again."""

from typing import Final, NamedTuple, Optional

import numpy as np
import torch
from torch import Tensor, nn

from flowgauge.models.layers.base import masked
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

    indices: Tensor
    number_indices: Tensor
    number_slots: Tensor
    centre: Tensor
    scale: Tensor
    limit: Tensor
    warped: Tensor
    mean: Tensor
    deviation: Tensor
    resolution: Tensor
    grid: Tensor
    lowest: Tensor
    highest: Tensor
    continuous: Tensor
    owners: Tensor
    membership: Tensor
    low: Tensor
    high: Tensor
    is_gap: Tensor
    outcome_values: Tensor
    outcome_numbers: Tensor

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
        self.snaps = any(
            (column.decimals, column.lowest, column.highest) != (None,) * 3 for column in numbers
        )
        self.picks_columns = len(indices) != len(all_columns)
        self.picks_numbers = len(slots) != len(columns)

        def keep(name: str, values: object, dtype: torch.dtype = torch.float32) -> None:
            self.register_buffer(name, torch.tensor(np.array(values), dtype=dtype), persistent=False)

        keep("indices", indices, torch.int64)
        keep("number_indices", slots, torch.int64)
        keep(
            "number_slots", np.searchsorted(slots, range(len(columns))).clip(max=len(slots) - 1), torch.int64
        )
        keep("continuous", [column.continuous for column in columns])
        for name in ("centre", "scale"):
            keep(name, [getattr(column, name) for column in numbers], torch.float64)
        for name in ("limit", "warped", "mean", "deviation"):
            keep(name, [getattr(column, name) for column in numbers])
        keep("resolution", [column.resolution / column.scale for column in numbers])
        keep("grid", [0.0 if c.decimals is None else 10.0**c.decimals for c in numbers], torch.float64)
        keep("lowest", [-np.inf if c.lowest is None else c.lowest for c in numbers], torch.float64)
        keep("highest", [np.inf if c.highest is None else c.highest for c in numbers], torch.float64)

        def by_outcome(levels: list[np.ndarray]) -> np.ndarray:
            gaps = [[np.nan] * column.missing for column in columns]
            return np.concatenate([part for pair in zip(levels, gaps, strict=True) for part in pair])

        owners = np.repeat(range(len(columns)), self.outcome_counts)
        values = by_outcome([np.array(column.levels) for column in columns])
        keep("owners", owners, torch.int64)
        keep("membership", owners[:, None] == np.arange(len(columns)))
        keep("low", by_outcome([column.level_ranges()[0] for column in columns]), torch.float64)
        keep("high", by_outcome([column.level_ranges()[1] for column in columns]), torch.float64)
        keep("is_gap", np.isnan(values), torch.bool)
        keep("outcome_values", [0.0, *values], torch.float64)
        keep("outcome_numbers", range(1, len(values) + 1))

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
