"""What each channel has been doing over the last rows, for several window lengths."""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import torch
from torch import Tensor

from flowgauge.models.layers.weights import derived
from flowgauge.models.series.channels import Signals
from flowgauge.models.series.fitted import Fitted, pooling
from flowgauge.models.series.forecaster import Forecast
from flowgauge.models.series.windows import window_sizes

# The level, the mean forecast error, the share of rows that repeat the one before exactly, the mean step
# between rows, the deviation, how far the two extremes lie from the mean, the root mean square of the errors,
# and how far the level lies from that of the whole history.
FEATURES = LEVEL, ERROR, REPEATS, STEP, DEVIATION, HIGHEST, LOWEST, ERROR_SIZE, CHANGE = range(9)


class Summary(NamedTuple):
    features: Tensor  # [rows, FEATURES, channels, lengths]
    valid: Tensor  # [rows, 1, channels, lengths]: 1 where the row has a value, and its window enough of them
    surprise: Tensor  # [rows, lengths]: the root mean square of the errors, once they are decorrelated


class Statistics(Fitted):
    """Steps and deviations are on a log scale, so that a quiet sensor stands out as much as a noisy one."""

    least_error: Final[float] = 0.3  # deviations, added to the size of the errors before its logarithm

    trust: Tensor  # [channels, 1]: from 0 to 1, how well the training rows show a channel's usual level
    needed: Tensor  # [channels, lengths]: the values that a window must have
    floors: Tensor  # [2, channels, lengths]: added to steps and deviations before their logarithm
    whitening: Tensor  # [channels, channels]

    def __init__(self, state: Mapping[str, Any], history_rows: int, lags: int) -> None:
        super().__init__(state)
        self.sizes = window_sizes(history_rows)
        self.pool = derived(pooling(self.sizes, history_rows))
        self.error_pool = derived(pooling(self.sizes, history_rows + 1 - lags))

    def forward(self, signals: Signals, forecast: Forecast) -> Summary:
        present, values = signals.present[:, :, :-1], signals.values[:, :, :-1]
        # Taken from the newest value, the squares of a stuck sensor are exactly 0.
        offsets = (values - values[:, :, :1]) * present
        pairs = present * signals.present[:, :, 1:]
        steps = (values - signals.values[:, :, 1:]).abs() * pairs
        terms = [
            signals.adjusted[:, :, :-1],
            offsets,
            offsets * offsets,
            steps,
            (steps > 0).float(),
            present,
            pairs,
        ]
        total, offset, square, step, moves, count, paired = [(term @ self.pool)[:, None] for term in terms]
        valid = (count >= self.needed).float() * present[:, None, :, :1]
        share = 1 / count.clamp(min=1.0)
        offset = offset * share
        deviation = (square * share - offset * offset).clamp(min=0.0).sqrt()
        roughness = (torch.cat([step / paired.clamp(min=1.0), deviation], 1) + self.floors).log()
        spans = [offsets[:, None, :, :size] for size in self.sizes]
        highest = torch.cat([span.amax(3, keepdim=True) for span in spans], 3)
        lowest = torch.cat([span.amin(3, keepdim=True) for span in spans], 3)

        change = total * share
        level = (change + signals.level[:, None]) * self.trust
        level = (level.abs() + (level * level + 1).sqrt()).log() * level.sign()  # arcsinh
        moments = torch.stack([forecast.errors, forecast.errors * forecast.errors, forecast.present], 1)
        error, error_square, forecasts = (moments @ self.error_pool).split([1, 1, 1], 1)
        forecasts = forecasts.clamp(min=1.0)
        error_size = ((error_square / forecasts).sqrt() + self.least_error).log()
        white = self.whitening @ forecast.errors
        surprise = ((white * white).mean(1) @ (self.error_pool / self.error_pool.sum(0))).sqrt()
        repeats = (paired - moves) * share
        features = [
            level,
            error / forecasts,
            repeats,
            roughness,
            highest - offset,
            offset - lowest,
            error_size,
            change,
        ]
        return Summary(torch.cat(features, 1), valid, surprise)
