"""What training learned about one column."""

import dataclasses
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Literal

import numpy as np

from flowgauge.models.table.reading.notation import Notation

Kind = Literal["number", "boolean", "category", "date", "time_of_day", "weekday", "long_ago"]
DATE_KINDS = ("date", "time_of_day", "weekday", "long_ago")
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
OTHER = "(other)"  # stands for any category that the model does not know or may not name


@dataclass
class Column:
    """A cell is a float64 with one of three outcomes: missing (NaN), one of `levels`, or any other number.

    Levels have a probability of their own: category codes, the two values of a flag, or a point mass
    such as the 0 of a column that is mostly 0. Other numbers have a density if the column is `continuous`.
    An outcome that the fitting rows never showed is called unseen.
    """

    name: str
    kind: Kind = "number"
    context: bool = False
    levels: list[float] = dataclasses.field(default_factory=list)
    missing: bool = False
    continuous: bool = False

    # The user's column that it comes from, and the keys that lead to it within lists or records.
    source: str = ""
    path: list[str | int] = dataclasses.field(default_factory=list)
    notation: Notation = dataclasses.field(default_factory=Notation)
    since: str = ""  # with this, the number is the time that has passed since that other timestamp

    # A category's code is its index. Any other text has the code len(categories), which is one of the
    # levels if the rarest categories were pooled.
    categories: list[str] = dataclasses.field(default_factory=list)

    # The flow sees (f(t) - mean) / deviation, with t = (x - centre) / scale saturated at +-limit, and
    # f(t) = sign(t) log(1 + |t|) if the column is warped, else t.
    centre: float = 0.0
    scale: float = 1.0
    limit: float = 1e3
    warped: bool = False
    mean: float = 0.0
    deviation: float = 1.0

    # Training spreads each number over `resolution`; samples are rounded and kept within the bounds.
    resolution: float = 0.0
    decimals: int | None = None
    lowest: float | None = None
    highest: float | None = None

    # In days since 1970: what a sample's weekday and hour are added to, and where "long ago" ends.
    anchor: float = 0.0
    earliest: float = 0.0

    # Quantiles of the numbers, and the fitting rows' `histogram`.
    edges: list[float] = dataclasses.field(default_factory=list)
    counts: list[int] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.source = self.source or self.name

    @property
    def field(self) -> str:
        """The name of the value that it is read from, such as `price`, `load.cpu` or `embedding[3]`."""
        return field_name(self.source, self.path)

    @property
    def always_empty(self) -> bool:
        return self.missing and not self.levels and not self.continuous

    def labels(self) -> list[str]:
        """The text to show for each category's code. A value of a single training row is never shown."""
        pairs = zip(self.categories, self.counts[1:], strict=False)
        return [*(name if count > 1 else OTHER for name, count in pairs), OTHER]

    def public(self) -> "Column":
        """The column as a client may see it, with the categories that it must not see pooled."""
        shown = [code for code, count in enumerate(self.counts[1 : 1 + len(self.categories)]) if count > 1]
        if len(shown) == len(self.categories):
            return self
        counts = [self.counts[1 + code] for code in shown]
        return replace(
            self,
            categories=[self.categories[code] for code in shown],
            levels=[float(code) for code in range(len(shown) + 1)],
            counts=[self.counts[0], *counts, sum(self.counts[1:-1]) - sum(counts), self.counts[-1]],
        )

    def level_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The values that count as each level: a fraction may have passed through float32 on its way."""
        levels = np.array(self.levels, dtype=np.float64)
        slack = np.where(levels == np.round(levels), 0.0, np.abs(levels) * 1e-7)
        return levels - slack, levels + slack

    def level_of(self, values: np.ndarray) -> np.ndarray:
        """Each value's index among the levels, which are sorted, or -1."""
        if not self.levels:
            return np.full(len(values), -1)
        low, high = self.level_ranges()
        index = np.searchsorted(high, values).clip(max=len(high) - 1)
        return np.where((values >= low[index]) & (values <= high[index]), index, -1)

    def histogram(self, values: np.ndarray) -> np.ndarray:
        """Counts of gaps, then of each level, then of other values up to each edge and past the last."""
        level = self.level_of(values)
        bins = np.where(level >= 0, 1 + level, 1 + len(self.levels) + np.searchsorted(self.edges, values))
        bins[np.isnan(values)] = 0
        return np.bincount(bins, minlength=2 + len(self.levels) + len(self.edges))

    def usual_values(self) -> np.ndarray:
        """Values that stand for the column: its levels, commonest first, its quantiles, and a gap."""
        order = np.argsort(self.counts[1 : 1 + len(self.levels)], kind="stable")[::-1]
        return np.concatenate([np.array(self.levels)[order], self.edges, [np.nan] * self.missing])

    def summary(self) -> str:
        """How the column was read, in words."""
        values = " or ".join(f"{level:g}" for level in self.levels)
        if self.always_empty:
            parts = ["always empty"]
        elif self.since:
            parts = [f"{'seconds' if self.notation.has_time else 'days'} since {self.since}"]
        elif self.kind == "long_ago":
            parts = [f"unusual before {day_text(self.earliest)}"]
        elif self.kind == "category":
            pools = len(self.levels) > len(self.categories)
            parts = [f"category, {len(self.categories)} known", *["rare ones pooled"] * pools]
        elif self.kind != "number":
            parts = [self.kind.replace("_", " ")]
        elif not self.continuous:
            parts = [f"always {values}"]
        else:
            parts = ["whole number" if self.decimals == 0 else "number"]
            parts += ["log scale"] * self.warped + [f"often exactly {values}"] * bool(self.levels)
        parts += [f"in {self.notation.unit}"] * bool(self.notation.unit)
        return ", ".join(parts + ["has gaps"] * self.missing + ["context"] * self.context)


def field_name(source: str, path: list[str | int]) -> str:
    return source + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)


def day_text(days: float) -> str:
    return str(date(1970, 1, 1) + timedelta(min(max(days, -719_162), 2_932_896)))
