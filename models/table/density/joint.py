"""The exact density of a table's rows: P(discrete part) times a flow over the remaining numbers."""

import math
from typing import Final

import torch
from torch import Tensor, nn

from flowgauge.models.families import family
from flowgauge.models.families.base import Architecture
from flowgauge.models.layers.base import masked
from flowgauge.models.layers.weights import Dense, derived, with_context
from flowgauge.models.table.column import Column
from flowgauge.models.table.density.codec import Cells, TableCodec
from flowgauge.models.table.density.states import StateModel

MAX_CONDITION = 48  # a wider condition is projected to this many numbers once, not read by every layer


class TableDensity(nn.Module):
    """Rows are float64, with the modelled and the context columns in training order.

    A row of noise holds a standard normal value for each of the flow's numbers, then one for each column
    with outcomes, then the context cells.
    """

    unseen_log_prob: Final[float] = -20.0  # little enough that the total mass is 1 within rounding
    least_log_prob: Final[float] = -1e6

    def __init__(self, columns: list[Column], architecture: Architecture) -> None:
        super().__init__()
        modelled = [index for index, column in enumerate(columns) if not column.context]
        given = [index for index, column in enumerate(columns) if column.context]
        self.codec = TableCodec(columns, modelled)
        self.context_codec = TableCodec(columns, given) if given else None
        context = 0
        if self.context_codec:
            context = self.context_codec.number_count + sum(self.context_codec.outcome_counts)

        pairs = zip(self.codec.outcome_counts, modelled, strict=True)
        discrete = [(count, columns[index].continuous) for count, index in pairs if count]
        counts, continuous = [count for count, _ in discrete], [flag for _, flag in discrete]
        self.states = StateModel(counts, continuous, architecture.hidden, context) if counts else None

        condition = context + sum(counts)
        self.projection = Dense(condition, MAX_CONDITION) if condition > MAX_CONDITION else None
        if not any(columns[index].continuous for index in modelled):
            architecture = Architecture("realnvp", layers=0, hidden=1)
        build = family(architecture.name).build
        self.flow = build(architecture, self.codec.number_count, min(condition, MAX_CONDITION))
        self.number_noise = self.codec.number_count
        self.noise_width = self.number_noise + len(counts)
        self.modelled_count = len(modelled)
        self.order = derived(torch.tensor(modelled + given).argsort())

    def split(self, rows: Tensor) -> tuple[Cells, Tensor | None, Tensor, Tensor]:
        """The modelled cells, the context's features, and the counts of unseen and far cells in both."""
        cells = self.codec(rows)
        if self.context_codec is None:
            return cells, None, cells.unseen, cells.far
        given = self.context_codec(rows)
        context = with_context(given.numbers, given.states)
        return cells, context, cells.unseen + given.unseen, cells.far + given.far

    def condition(self, states: Tensor | None, context: Tensor | None) -> Tensor | None:
        """What the flow is told about a row."""
        condition = context if states is None else with_context(states, context)
        if self.projection is not None:
            assert condition is not None
            return self.projection(condition)
        return condition

    def state_log_prob(self, base: Tensor, states: Tensor | None, context: Tensor | None) -> Tensor:
        """`base` plus the log-probability of the discrete part."""
        if self.states is not None:
            assert states is not None
            return base + self.states(states, context)
        return base

    def forward(self, cells: Cells, context: Tensor | None) -> Tensor:
        log_prob = self.flow.log_prob(cells.numbers, self.condition(cells.states, context), cells.present)
        log_prob = self.state_log_prob(log_prob + cells.log_jacobian, cells.states, context)
        return self.floored(log_prob + (cells.unseen + cells.far) * self.unseen_log_prob)

    def floored(self, log_prob: Tensor) -> Tensor:
        # The comparison is false for NaN too, which overflow far from the data can produce.
        return torch.where(log_prob > self.least_log_prob, log_prob, self.least_log_prob)

    def join(self, modelled: Tensor, given: Tensor) -> Tensor:
        """Whole rows from the modelled columns and the context columns."""
        if self.context_codec is None:
            return modelled
        return torch.cat([modelled, given], 1).index_select(1, self.order)

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Rows, and the log-density of the rows as returned."""
        given = noise[:, self.noise_width :]
        context: Tensor | None = None
        if self.context_codec is not None:
            context = self.split(self.join(noise[:, : self.modelled_count], given))[1]
        states: Tensor | None = None
        if self.states is not None:
            normal = noise[:, self.number_noise : self.noise_width].float()
            states = self.states.sample(0.5 + 0.5 * torch.erf(normal / math.sqrt(2)), context)
        present = self.codec.present_of(states)
        if self.states is not None or self.context_codec is not None:
            noise = noise[:, : self.number_noise]
        latent = masked(noise.float(), present)
        numbers, log_prob = self.flow.sample(latent, self.condition(states, context), present)
        scaled = self.codec.unwarp(numbers)
        values = self.codec.to_values(scaled)
        if self.codec.snaps:
            rows = self.join(self.codec.assemble(self.codec.snap(values), states), given)
            return rows, self.forward(self.codec(rows), context)
        log_prob = self.state_log_prob(log_prob + self.codec.warp(scaled, present)[1], states, context)
        return self.join(self.codec.assemble(values, states), given), self.floored(log_prob)

    def path(self, rows: Tensor, invert: bool) -> list[Tensor]:
        """Rows after standardising and after each layer; inverted, the way back to the user's units."""
        cells, context, _, _ = self.split(rows)
        own = self.codec.own_columns(rows)
        start = cells.numbers
        if invert:
            start = masked(self.codec.own_numbers(own).nan_to_num().clamp(-1e3, 1e3).float(), cells.present)
        points = self.flow.path(start, self.condition(cells.states, context), cells.present, invert)
        values = [point.nan_to_num().double() for point in points]
        if invert:
            values = values[1:]
            values.append(self.codec.to_values(self.codec.unwarp(points[-1].nan_to_num())))
        given = rows if self.context_codec is None else self.context_codec.own_columns(rows)
        return [self.join(self.codec.replace_numbers(own, point, cells.present), given) for point in values]
