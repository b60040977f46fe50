"""A table's normal rows, apart from its copies and known anomalies, and the split that suits them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from flowgauge.models.calibration import DEFAULT_RATE, rows_needed
from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import to_arrow
from flowgauge.models.table.column import DATE_KINDS, Column
from flowgauge.models.table.names import match_name
from flowgauge.models.table.reading.times import read_moments
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.labels import read_labels
from flowgauge.training.near_copies import find_clumps, split_clumps
from flowgauge.training.options import Options
from flowgauge.training.split import (
    Split,
    held_out_size,
    split_groups,
    split_in_time,
    split_rows,
)
from flowgauge.training.table.column_types import interpret
from flowgauge.training.table.selection.ordering import Order, find_order
from flowgauge.training.table.selection.repeats import row_hashes, without_copies


@dataclass(frozen=True)
class Examples:
    outline: TableSchema  # it knows only the columns' types so far, and lists every category
    ignored: dict[str, str]  # for each column that is left out, why
    rows: np.ndarray
    positions: np.ndarray  # of the rows in the user's data, from 0
    groups: np.ndarray | None  # each row's value of --group, as a number
    times: np.ndarray | None  # each row's first timestamp, in days
    anomalies: np.ndarray  # the rows that --label marks, which are not among `rows`
    left_out: dict[str, int]  # how many rows were left out, by the reason

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, kept: np.ndarray, reason: str) -> "Examples":
        """Only the rows with these numbers. The others are left out for this reason."""
        if len(kept) == len(self):
            return self
        return replace(
            self,
            rows=self.rows[kept],
            positions=self.positions[kept],
            groups=None if self.groups is None else self.groups[kept],
            times=None if self.times is None else self.times[kept],
            left_out=self.left_out | {reason: len(self) - len(kept)},
        )

    def index_of(self, name: str) -> int:
        names = [column.name for column in self.outline.columns]
        return names.index(match_name(name, names))

    def without_times(self) -> tuple[list, np.ndarray]:
        """The columns and cells but for timestamps, which differ between copies and have an order anyway."""
        pairs = [pair for pair in enumerate(self.outline.columns) if pair[1].kind not in DATE_KINDS]
        cells = self.rows if len(pairs) == self.rows.shape[1] else self.rows[:, [index for index, _ in pairs]]
        return [column for _, column in pairs], cells


def read_examples(frame: pd.DataFrame, options: Options) -> Examples:
    """All rows but the known anomalies. The frame's index gives their positions."""
    names = [str(name).strip() for name in frame.columns]
    roles = {"it names the groups": options.group, "it is the label": options.label}
    aside = {role: match_name(name, names) for role, name in roles.items() if name is not None}
    types = dict(options.types) | ({} if options.segment is None else {options.segment: "category"})
    table = interpret(frame, replace(options, ignore=[*options.ignore, *aside.values()], types=types))
    rows = table.rows.astype(np.float64, copy=False)

    def cells(name: str) -> pd.Series:
        return frame.iloc[:, names.index(match_name(name, names))]

    groups, marked = None, np.zeros(len(rows), dtype=bool)
    if options.group is not None:
        codes = cells(options.group).factorize()[0]
        groups = np.where(codes < 0, len(rows) + np.arange(len(rows)), codes)  # a gap has no kin
    if options.label is not None:
        marked = read_labels(cells(options.label), gaps_are_normal=True)
        if not marked.any():
            raise InputError(f"column {options.label!r} marks no anomaly; use 1 for those that you know of")
    times = None
    for column in table.schema.columns:
        # A date alone may as well be a birthday, whose order says nothing of when the row was recorded.
        if (
            column.kind in DATE_KINDS
            and column.notation.has_date
            and column.notation.has_time
            and not column.path
        ):
            times = read_moments(to_arrow(cells(column.source)), column.notation).days
            break
    ignored = table.ignored | {name: role for role, name in aside.items()}
    examples = Examples(table.schema, ignored, rows, frame.index.to_numpy(), groups, times, rows[marked], {})
    return examples.keep(np.flatnonzero(~marked), "labelled as anomalies")


def drop_copies(examples: Examples) -> Examples:
    columns, cells = examples.without_times()
    return examples.keep(without_copies(columns, cells), "copies of other rows") if columns else examples


def choose_split(examples: Examples, options: Options) -> Split:
    rate, seed = options.false_alarm_rate, options.seed
    if examples.groups is not None:
        return split_groups(np.unique(examples.groups, return_inverse=True)[1], rate, seed)
    columns, cells = examples.without_times()
    order = find_order(columns, cells)
    if order.progress is None and examples.times is not None:  # the file may have been shuffled or sorted
        by_time = np.argsort(examples.times, kind="stable")
        if (found := find_order(columns, cells[by_time])).progress is not None:
            order = Order(
                f"in the order of their timestamps {found.reason}", found.progress[by_time.argsort()]
            )
    if order.progress is not None:
        split = split_in_time(order.progress, rate, seed)
    elif columns and (clumps := _near_copies(columns, cells)) is not None:
        return split_clumps(clumps, rate, seed)
    else:
        split = split_rows(len(examples), rate, seed, halve=_has_thin_segment(examples, options))
    return replace(split, reason=f"{split.reason}, since {order.reason}")


def _near_copies(columns: list[Column], cells: np.ndarray) -> np.ndarray | None:
    """Each row's clump. Equal rows count once: they were kept because the data is discrete."""
    _, first, kind = np.unique(row_hashes(cells), return_index=True, return_inverse=True)
    numbers = [index for index, column in enumerate(columns) if column.kind != "category"]
    clumps = find_clumps(cells[first[:, None], numbers])
    return None if clumps is None else clumps[kind]


def _has_thin_segment(examples: Examples, options: Options) -> bool:
    """Whether some segment has enough rows for the rate, but too few held out to be sure of it."""
    if options.segment is None:
        return False
    needed = rows_needed(options.false_alarm_rate or DEFAULT_RATE)
    sizes = np.unique(examples.rows[:, examples.index_of(options.segment)], return_counts=True)[1]
    held_out = sizes * held_out_size(len(examples), needed) / len(examples)
    return bool(((sizes >= needed) & (held_out < 10 * needed)).any())
