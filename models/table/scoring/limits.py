"""Ends of columns that hardly any normal row passes: a mistake in training must not excuse the next."""

from typing import Final

from torch import Tensor, nn


class Limits(nn.Module):
    """The largest surprise, in nats, of a value that lies past a limit.

    Each limit watches one of `places`. Its surprise sets in as the value times its gain, plus its shift,
    goes from 0 to 1.
    """

    silence: Final[float] = -5.0  # nats that add nothing to a score

    def __init__(self, places: Tensor, gains: Tensor, shifts: Tensor, surprises: Tensor) -> None:
        super().__init__()
        self.places, self.surprises = nn.Buffer(places), nn.Buffer(surprises)
        self.gains, self.shifts = nn.Buffer(gains), nn.Buffer(shifts)

    def forward(self, values: Tensor) -> Tensor:
        passed = (values.index_select(1, self.places) * self.gains + self.shifts).clamp(0.0, 1.0)
        return (passed * (self.surprises - self.silence)).amax(1, True) + self.silence
