"""A training table as a time series: in order, with its pace, and split into stretches of time."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from flowgauge.models.calibration import DEFAULT_RATE, rows_needed
from flowgauge.models.errors import InputError
from flowgauge.models.series.clock import Clock
from flowgauge.models.series.reader import SeriesReader, with_index
from flowgauge.models.series.schema import SeriesSchema
from flowgauge.models.series.windows import CODE, TIME, Pace, Readings
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.data import Selection, TrainingData, known_anomalies, set_aside
from flowgauge.training.options import Options
from flowgauge.training.split import Split, check_size
from flowgauge.training.table.column_types import interpret
from flowgauge.training.table.columns import learn_column, recode

LEAST_ROWS = 50
MAX_COLUMNS = 1000
MAX_KNOWN_SERIES = 10_000
# By the number of columns. A longer window ranks anomalies better, but every request has to carry it.
DEFAULT_WINDOWS = ((2, 256), (12, 128), (32, 80), (64, 48), (100, 32), (MAX_COLUMNS, 16))
WINDOWS_IN_A_SERIES = 6  # the fewest that leave rows to fit between a fold's two gaps
FOLDS = 4
EARLIER_SHARE = 0.75  # the forward test fits and calibrates on this much, and counts alarms in the rest
PAUSE = 1.5  # times the step that nine in ten stay within
SAMPLED_VALUES, SAMPLED_ROWS = 16_000_000, (1500, 20_000)  # bound the windows that training holds at once


@dataclass(frozen=True, kw_only=True)
class Examples(Selection):
    """The rows, by series and then by time."""

    schema: SeriesSchema
    readings: Readings
    progress: np.ndarray  # from 0 to 1 through a series; a short one has one value, by when it starts


def open_series(data: TrainingData, options: Options) -> Examples:
    if options.time is None:
        raise InputError("a time series needs --time COL, the column that puts its rows in order")
    if options.group is not None or options.segment is not None:
        raise InputError("--group and --segment are for tables; with --time, name the machine with --series")
    if options.contamination:
        raise InputError("--contamination is for tables; with --time, mark known anomalies with --label")
    indexing = [name for name in (options.time, options.series) if name is not None]
    return _read_examples(TrainingData(with_index(data.given, indexing)).frame, options)


def _read_examples(frame: pd.DataFrame, options: Options) -> Examples:
    check_size(len(frame), options.false_alarm_rate)
    names = [str(label).strip() for label in frame.columns]
    frame = frame.set_axis(names, axis=1)
    aside = set_aside(frame, options, "time", "series", "label")
    if len(aside) < sum(name is not None for name in (options.time, options.series, options.label)):
        raise InputError("--time, --series and --label must name different columns")
    outline = interpret(frame, replace(options, ignore=[*options.ignore, *aside]))
    if outline.schema.width > MAX_COLUMNS:
        raise InputError(f"a time series may have {MAX_COLUMNS} columns, but this has {outline.schema.width}")
    time, *others = aside
    clock, series = _learn_clock(frame, time), None if options.series is None else others[0]
    reader = SeriesReader(outline.schema, clock, series, [])
    cells, settle = reader.indexing_of(frame)
    readings = reader.combine(outline.rows, cells, settle, lambda row: f"row {frame.index[row] + 1}")
    order, marked = readings.order(), known_anomalies(frame, options)
    order = order[~marked[order]]
    if len(order) < LEAST_ROWS:
        raise InputError(f"a time series needs at least {LEAST_ROWS} rows, but there are {len(order)}")
    readings = readings.take(order)

    columns = []
    for index, column in enumerate(outline.schema.columns):
        learnt, codes = learn_column(column, readings.values[:, index])
        columns.append(learnt)
        if codes is not None:
            readings.values[:, index] = recode(readings.values[:, index], codes)
    groups = readings.groups()
    window = _choose_window(options.window, np.bincount(groups), len(columns))
    known = _give_codes(readings, groups, window)
    pace, end = _learn_pace(readings, groups, clock.name), float(readings.values[:, TIME].max())
    schema = SeriesSchema(TableSchema(columns, names, True), clock, series, known, pace, window, end)
    return Examples(
        positions=frame.index.to_numpy()[order],
        ignored=outline.ignored | aside,
        left_out={} if options.label is None else {"labelled as anomalies": int(marked.sum())},
        schema=schema,
        readings=readings,
        progress=_progress(readings, groups, window),
    )


def _learn_clock(frame: pd.DataFrame, name: str) -> Clock:
    """Timestamps or numbers, written as a table would read them."""
    cells = frame[[name]].assign(**{f"{name} (beside)": 0.0})  # a table needs a column that is not context
    column = interpret(cells, Options(context=[name])).schema.columns[0]
    if column.kind in ("category", "boolean") and not all(map(str.isdecimal, column.categories or [""])):
        raise InputError(f"--time needs timestamps or numbers, but column {name!r} holds other values")
    return Clock(name, column.kind not in ("number", "category"), column.notation)


def _choose_window(asked: int | None, lengths: np.ndarray, columns: int) -> int:
    if asked is None:
        usual_length = int(np.median(np.repeat(lengths, lengths)))
        longest = next(window for most, window in DEFAULT_WINDOWS if columns <= most)
        return max(4, min(longest, usual_length // WINDOWS_IN_A_SERIES))
    if asked > (most := lengths.sum() // WINDOWS_IN_A_SERIES):
        raise InputError(f"--window {asked} is too long for {lengths.sum()} rows, which allow at most {most}")
    return int(asked)


def _give_codes(readings: Readings, groups: np.ndarray, window: int) -> list[str]:
    """The series with enough rows for a level and a scale of their own. Their readings get their codes."""
    if readings.keys is None:
        return []
    lengths = np.bincount(groups)
    longest = np.argsort(-lengths, kind="stable")[:MAX_KNOWN_SERIES]
    chosen = np.sort(longest[lengths[longest] >= WINDOWS_IN_A_SERIES * window])
    codes = np.zeros(len(lengths))
    codes[chosen] = np.arange(1, len(chosen) + 1)
    readings.values[:, CODE] = codes[groups]
    return readings.keys[groups.searchsorted(chosen)].tolist()


def _learn_pace(readings: Readings, groups: np.ndarray, name: str) -> Pace:
    elapsed, codes = np.diff(readings.values[:, TIME]), readings.values[1:, CODE].astype(np.int64)
    moves = (elapsed > 0) & (np.diff(groups) == 0)
    if not moves.any():
        raise InputError(f"column {name!r} never advances within a series, so it cannot be the time")
    steps, usual = pd.Series(elapsed[moves]), [0.5, 0.9]
    by_code = steps.groupby(codes[moves]).quantile(usual, "lower").unstack().drop(0, errors="ignore")
    table = by_code.reindex(range(codes.max() + 1)).fillna(steps.quantile(usual, "lower"))
    rounded = [float(f"{step:.6g}") if step < 1e3 else step for step in table[0.5]]
    return Pace(rounded, (PAUSE * table[0.9]).tolist())


def _progress(readings: Readings, groups: np.ndarray, window: int) -> np.ndarray:
    lengths = np.bincount(groups)
    starts = lengths.cumsum() - lengths
    progress = (np.arange(len(groups)) - starts[groups]) / lengths[groups]
    short = np.flatnonzero(lengths < WINDOWS_IN_A_SERIES * window)
    short = short[readings.values[starts[short], TIME].argsort(kind="stable")]
    places = np.full(len(lengths), np.nan)
    places[short] = (lengths[short].cumsum() - lengths[short]) / max(1, int(lengths[short].sum()))
    return np.where(np.isnan(places[groups]), progress, places[groups])


def split_in_stretches(examples: Examples, options: Options) -> Split:
    """Each fold holds out one stretch of every series, and fits to no row whose window overlaps one there.

    The folds list all their rows. `fitting` is the sample of rows whose windows training uses.
    """
    schema, progress = examples.schema, examples.progress
    slots = schema.pace.slots(examples.readings, schema.history_rows + 1)

    def folds_until(end: float) -> list[Split]:
        rows = np.flatnonzero(progress < end)
        stretch, folds = (progress[rows] / end * FOLDS).astype(np.int64), []
        for held_out in (rows[stretch == fold] for fold in np.unique(stretch)):
            before, after = (slots[rows] + reach for reach in (-schema.history_rows, schema.history_rows + 1))
            fitting = rows[slots[held_out].searchsorted(before) == slots[held_out].searchsorted(after)]
            if len(fitting) < FOLDS:
                raise InputError(
                    f"the series are too short for a window of {schema.history_rows}; lower --window"
                )
            folds.append(Split(fitting, held_out))
        return folds

    needed = rows_needed(options.false_alarm_rate or DEFAULT_RATE)
    count = max(int(np.clip(SAMPLED_VALUES // schema.width, *SAMPLED_ROWS)), 2 * needed)
    sample = np.random.default_rng(options.seed).permutation(len(examples))[:count]
    reason = "in stretches of time, with a window's gap between them, since they form a time series"
    blocks = (progress * 10 * FOLDS).astype(np.int64)
    return Split(sample, sample[:0], folds_until(1), reason, blocks, folds_until(EARLIER_SHARE))
