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
from flowgauge.training.data import Selection, column_of, known_anomalies, read_groups, set_aside
from flowgauge.training.near_copies import find_clumps, split_clumps
from flowgauge.training.options import Options
from flowgauge.training.split import Split, held_out_size, split_groups, split_in_time, split_rows
from flowgauge.training.table.column_types import Table, interpret
from flowgauge.training.table.selection.ordering import Order, find_order
from flowgauge.training.table.selection.repeats import row_hashes, without_copies
from flowgauge.training.table.selection.running import find_running, goes_one_way


@dataclass(frozen=True, kw_only=True)
class Examples(Selection):
    outline: TableSchema  # it knows only the columns' types so far, and lists every category
    rows: np.ndarray
    times: np.ndarray | None  # numbers that put the rows in the order in which they were recorded
    insisted: set[str]  # the columns that stay whatever their values show
    anomalies: np.ndarray  # the rows that --label marks, which are not among `rows`

    by_row = (*Selection.by_row, "rows", "times")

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
    aside = set_aside(frame, options, "group", "label")
    types = dict(options.types) | ({} if options.segment is None else {options.segment: "category"})
    table = interpret(frame, replace(options, ignore=[*options.ignore, *aside], types=types))
    rows, marked = table.rows.astype(np.float64, copy=False), known_anomalies(frame, options)
    if options.label is not None and not marked.any():
        raise InputError(f"column {options.label!r} marks no anomaly; use 1 for those that you know of")
    examples = Examples(
        positions=frame.index.to_numpy(),
        groups=read_groups(frame, options),
        ignored=table.ignored | aside,
        outline=table.schema,
        rows=rows,
        times=_recording_times(frame, table),
        insisted=table.insisted,
        anomalies=rows[marked],
    )
    return examples.keep(np.flatnonzero(~marked), "labelled as anomalies")


def _recording_times(frame: pd.DataFrame, table: Table) -> np.ndarray | None:
    """A date alone may as well be a birthday, so it counts only if the file mostly follows it."""
    dated = {
        column.source: column.notation
        for column in table.schema.columns
        if column.kind in DATE_KINDS and column.notation.has_date and not column.path
    }
    for source, notation in sorted(dated.items(), key=lambda pair: not pair[1].has_time):
        days = read_moments(to_arrow(column_of(frame, source)), notation).days
        if notation.has_time or goes_one_way(np.diff(days)):
            return days
    return max(table.clocks, key=lambda clock: len(pd.unique(clock)), default=None)


def drop_running(examples: Examples) -> Examples:
    outline = examples.outline
    found = find_running(outline.columns, examples.rows, examples.times)
    reasons = {outline.columns[index].name: reason for index, reason in found.items()}
    reasons = {name: reason for name, reason in reasons.items() if name not in examples.insisted}
    if not reasons:
        return examples
    kept = [index for index, column in enumerate(outline.columns) if column.name not in reasons]
    columns = [outline.columns[index] for index in kept]
    if all(column.context or column.kind in DATE_KINDS for column in columns):
        return examples
    return replace(
        examples,
        outline=TableSchema(columns, outline.source_names, outline.named),
        rows=examples.rows[:, kept],
        anomalies=examples.anomalies[:, kept],
        ignored=examples.ignored | reasons,
    )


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
            reason = f"in the order of their timestamps {found.reason}"
            order = Order(reason, found.progress[by_time.argsort()])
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
    clumps = find_clumps((cells if len(numbers) == len(columns) else cells[:, numbers])[first])
    return None if clumps is None else clumps[kind]


def _has_thin_segment(examples: Examples, options: Options) -> bool:
    """Whether some segment has enough rows for the rate, but too few held out to be sure of it."""
    if options.segment is None:
        return False
    needed = rows_needed(options.false_alarm_rate or DEFAULT_RATE)
    sizes = np.unique(examples.rows[:, examples.index_of(options.segment)], return_counts=True)[1]
    held_out = sizes * held_out_size(len(examples), needed) / len(examples)
    return bool(((sizes >= needed) & (held_out < 10 * needed)).any())
