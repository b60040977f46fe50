"""The geometry of line charts. The macro `chart` in parts.html draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Values = Sequence[float] | np.ndarray
LARGE = 1e300  # coordinates are kept within this, so that their differences are finite


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value + 0.0:.4g}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


@dataclass
class Axis:
    """With a `knee`, the axis is linear within that distance of 0 and logarithmic beyond."""

    title: str
    low: float
    high: float
    knee: float | None = None
    ticks: Values | None = None
    show: Callable[[float], str] | None = None

    def __post_init__(self) -> None:
        self.low, self.high = np.clip([self.low, self.high], -LARGE, LARGE).tolist()
        if self.high - self.low <= 1e-13 * abs(self.low) + 1 / LARGE:
            margin = max(0.5, 0.01 * abs(self.low))
            self.low, self.high = self.low - margin, self.high + margin

    def place(self, values: Values) -> np.ndarray:
        """From 0 at the low end to 1 at the high end."""
        points = np.r_[self.low, self.high, np.clip(values, self.low, self.high)]
        if self.knee:
            points = np.arcsinh(points / self.knee)
        return (points[2:] - points[0]) / (points[1] - points[0])

    def marks(self, most: int) -> list[tuple[float, str]]:
        """The place and the label of each tick."""
        if self.ticks is not None:
            ticks = np.array(self.ticks)
        elif len(ticks := self._powers_of_ten()) >= 2:
            ticks = ticks[:: math.ceil(len(ticks) / most)]
        else:
            ticks = self._round_numbers(most)
        labels = [(self.show or number)(tick) for tick in ticks.tolist()]
        if len(set(labels)) < len(labels) and not self.show:  # a narrow range far from 0
            ticks = ticks[[0, -1]]
            labels = [f"{tick:.13g}" for tick in ticks]
        return list(zip(self.place(ticks).tolist(), labels, strict=True))

    def _powers_of_ten(self) -> np.ndarray:
        if not self.knee:
            return np.empty(0)
        powers = 10.0 ** np.arange(math.ceil(math.log10(self.knee)), math.log10(LARGE))
        ticks = np.r_[-powers[::-1], 0, powers]
        return ticks[(ticks >= self.low) & (ticks <= self.high)]

    def _round_numbers(self, most: int) -> np.ndarray:
        least = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        return np.arange(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1) * step


@dataclass(frozen=True)
class Series:
    name: str  # empty for one that the legend leaves out
    x: Values
    y: Values
    colour: Literal["first", "second", "quiet"] = "first"
    form: Literal["line", "dashed", "area", "dots"] = "line"


@dataclass
class Chart:
    description: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    small: bool = False  # a small chart shows no scale on its y axis

    def __post_init__(self) -> None:
        self.width, self.height = (300, 130) if self.small else (440, 300)
        self.left, self.right, self.top = 14 if self.small else 62, self.width - 18, 10
        self.bottom = self.height - (24 if self.small else 46)

    def x_marks(self) -> list[tuple[float, str]]:
        return [(round(self._across(at), 1), label) for at, label in self.x.marks(5 if self.small else 6)]

    def y_marks(self) -> list[tuple[float, str]]:
        return [] if self.small else [(round(self._up(at), 1), label) for at, label in self.y.marks(6)]

    def points(self, series: Series) -> str:
        """As SVG's `points`, with those that fall on the same spot as the one before left out."""
        spots = np.c_[self._across(self.x.place(series.x)), self._up(self.y.place(series.y))].round(1)
        moves = np.r_[True, np.diff(spots, axis=0).any(1)][: len(spots)]
        return " ".join(f"{x:g},{y:g}" for x, y in spots[moves].tolist())

    def _across[Place: (float, np.ndarray)](self, place: Place) -> Place:
        return self.left + place * (self.right - self.left)

    def _up[Place: (float, np.ndarray)](self, place: Place) -> Place:
        return self.bottom - place * (self.bottom - self.top)
