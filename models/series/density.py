"""The exact density of a row given its past: a linear forecast, then a conditional flow over its error."""

import torch
from torch import Tensor, nn

from flowgauge.models.layers.base import masked
from flowgauge.models.layers.weights import derived
from flowgauge.models.series.channels import Signals
from flowgauge.models.series.forecaster import Forecast
from flowgauge.models.table.column import Column
from flowgauge.models.table.density.codec import TableCodec
from flowgauge.models.table.density.joint import TableDensity

RECENT = 8  # the errors whose size tells the flow how restless a channel is


class Innovations(nn.Module):
    """Turns a window into a row of a table: its cells, then features of its past as context columns.

    Each number becomes (value - forecast) / deviation. That is affine in the value, with a slope that only
    the past decides. Categories, gaps, point masses and the user's own context columns stay as they are.
    """

    def __init__(self, columns: list[Column], sources: Tensor, step: float) -> None:
        super().__init__()
        self.width, self.step, self.recent = len(columns), step, RECENT
        self.codec = TableCodec(columns, list(range(len(columns))))
        numbers = self.codec.number_indices
        self.channel_of = derived(torch.searchsorted(sources.cpu(), numbers))
        moves = [float(columns[index].continuous and not columns[index].context) for index in numbers]
        self.moves = derived(torch.tensor(moves))

    def forecast_of(self, signals: Signals, forecast: Forecast) -> tuple[Tensor, Tensor]:
        """The mean and deviation of each number, in the user's units."""
        mean = (signals.baseline + forecast.mean[:, :, :1].double() * signals.unit)[:, :, 0]
        deviation = (forecast.deviation[:, :, :1].double() * signals.unit)[:, :, 0]
        return mean.index_select(1, self.channel_of), deviation.index_select(1, self.channel_of)

    def context(self, windows: Tensor, signals: Signals, forecast: Forecast) -> Tensor:
        """For each channel, the expected value and the size of recent errors. Then the length of this step,
        and how much of the past is there."""
        recent = forecast.errors[:, :, 1 : 1 + self.recent]
        expected = (forecast.mean[:, :, :1] + signals.level)[:, :, 0]
        steps = ((windows[:, self.width] - windows[:, 2 * self.width + 2]) / self.step).float()[:, None]
        restlessness = (recent * recent).sum(2) / self.recent
        sizes = torch.cat([expected, restlessness, torch.where(steps == steps, steps, 0.0)], 1)
        known = signals.present[:, :, 1:].mean([1, 2])[:, None]
        return torch.cat([(sizes.abs().clamp(max=1e3) + 1).log() * sizes.sign(), known], 1).double()

    def moving(self, cells: Tensor) -> Tensor:
        """[rows or 1, numbers]: 1 for each number that is taken from its forecast."""
        return masked(self.moves[None], self.codec.present_of(self.codec.states_of(cells)))

    def forward(self, cells: Tensor, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """The cells with innovations for their numbers, and the log of that map's slope."""
        moving, numbers = self.moving(cells), self.codec.own_numbers(cells)
        log_slope = -(deviation.log().float() * moving * (numbers == numbers).float()).sum(1)
        return self.codec.replace_numbers(cells, (numbers - mean) / deviation, moving), log_slope

    def restore(self, cells: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        values = self.codec.snap(mean + self.codec.own_numbers(cells) * deviation)
        return self.codec.replace_numbers(cells, values, self.moving(cells))


class SeriesDensity(nn.Module):
    """`inner` describes the table of innovations, and `columns` the user's own."""

    def __init__(self, columns: list[Column], innovations: Innovations, inner: TableDensity) -> None:
        super().__init__()
        self.innovations, self.table = innovations, inner
        self.width, self.noise_width = len(columns), inner.noise_width
        given = [index for index, column in enumerate(columns) if column.context]
        self.given = derived(torch.tensor(given, dtype=torch.int64))
        self.has_given = bool(given)

    def forward(self, windows: Tensor, signals: Signals, forecast: Forecast) -> tuple[Tensor, Tensor]:
        """`log_prob`, and the count of cells of a sort that training never showed."""
        mean, deviation = self.innovations.forecast_of(signals, forecast)
        context = self.innovations.context(windows, signals, forecast)
        return self.log_prob(windows[:, : self.width], mean, deviation, context)

    def log_prob(self, row: Tensor, mean: Tensor, deviation: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        innovations, log_slope = self.innovations(row, mean, deviation)
        cells, context, unseen, _ = self.table.split(torch.cat([innovations, past], 1))
        return self.table.floored(self.table(cells, context) + log_slope).double(), unseen

    def sample(
        self, noise: Tensor, windows: Tensor, signals: Signals, forecast: Forecast
    ) -> tuple[Tensor, Tensor]:
        """The cells of the newest reading, and their `log_prob` as returned."""
        mean, deviation = self.innovations.forecast_of(signals, forecast)
        past = self.innovations.context(windows, signals, forecast)
        if self.has_given:
            noise = torch.cat([noise, windows.index_select(1, self.given)], 1)
        drawn = self.table.sample(torch.cat([noise, past], 1))[0]
        row = self.innovations.restore(drawn[:, : self.width], mean, deviation)
        return row, self.log_prob(row, mean, deviation, past)[0]
