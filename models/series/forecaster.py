"""A linear forecast of each channel from its own past."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from flowgauge.models.series.channels import Signals
from flowgauge.models.series.fitted import Fitted


class Forecast(NamedTuple):
    """[rows, channels, slots], for the newest slots, whose lags all lie within the window."""

    mean: Tensor  # of the adjusted values
    deviation: Tensor
    errors: Tensor  # in deviations; 0 where absent
    present: Tensor


class Forecaster(Fitted):
    """An autoregression around the window's level, which it draws back towards the usual one.

    A missing lag counts as the level, and widens the deviation by as much as it could have mattered. So a
    short history or a pause makes the forecast vague, and not wrong.
    """

    weights: Tensor  # [channels, 1, lags]
    # These are [channels, 1].
    pull: Tensor  # of the level
    bias: Tensor
    noise: Tensor  # the deviation of an error when no lag is missing
    spread: Tensor  # the deviation of a value around the level
    vagueness: Tensor  # the deviation of a value when there is no past at all

    def __init__(self, state: Mapping[str, Any]) -> None:
        super().__init__(state)
        self.lags = self.weights.shape[2]
        self.count = len(self.weights)
        self.spare = -2 * self.count % 4

    def forward(self, signals: Signals) -> Forecast:
        present = signals.present[:, :, : -self.lags]
        lagged = torch.cat([signals.adjusted, 1 - signals.present], 1)[:, :, 1:]
        kernels = torch.cat([self.weights, self.weights.abs() * self.spread[:, :, None]])
        # ONNX Runtime is five times as quick on an image, here one row high, with its channels in fours.
        if self.spare:
            lagged, kernels = pad(lagged, [0, 0, 0, self.spare]), pad(kernels, [0, 0, 0, 0, 0, self.spare])
        both = conv2d(lagged[:, :, None], kernels[:, :, None], groups=2 * self.count + self.spare).flatten(2)
        mean, doubt = both[:, : self.count], both[:, self.count : 2 * self.count]
        mean = mean + (signals.level * self.pull + self.bias)
        unknown = (1 - signals.present[:, :, 1:].amax(2, keepdim=True)) * self.vagueness**2
        deviation = (doubt * doubt + (unknown + self.noise**2)).sqrt()
        errors = (signals.adjusted[:, :, : -self.lags] - mean) / deviation * present
        return Forecast(mean, deviation, errors, present)
