"""Read a file as windows, a batch at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.series.schema import SeriesSchema, in_history
from flowgauge.models.series.windows import TIME, Readings
from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.training.files import NoRowsError, read_batches
from flowgauge.training.offline.formats import Batches

BATCH_ROWS = 65_536


def read_windows(schema: SeriesSchema, data: Path, history: Path | None = None) -> Batches:
    """Each batch as the file has it, and its windows.

    A first pass finds out whether each series is in order. If so, only its last rows are kept from one batch
    to the next. If not, a row's past may lie anywhere in the file, and all the readings are held at once.
    """

    def readings() -> Iterator[Readings]:
        return chain(_history(schema, history), (batch for _, batch in _batches(schema, data)))

    if _is_in_order(readings()):
        past = schema.reader.from_json([])
        for batch in _history(schema, history):
            past = Readings.join([past, batch]).latest(schema.history_rows)
        for frame, batch in _batches(schema, data):
            joined = Readings.join([past, batch])
            yield frame, schema.windows(joined, len(past.values))
            past = joined.latest(schema.history_rows)
    else:
        windows = schema.windows(Readings.join(list(readings())))
        start = sum(len(batch.values) for batch in _history(schema, history))
        for frame in _frames(schema, data):
            yield frame, windows[start : (start := start + len(frame))]


def _frames(schema: SeriesSchema, path: Path) -> Iterator[pd.DataFrame]:
    for chunk in read_batches(path, schema.names):
        for start in range(0, len(chunk), BATCH_ROWS):
            yield chunk.iloc[start : start + BATCH_ROWS]


def _batches(schema: SeriesSchema, path: Path) -> Iterator[tuple[pd.DataFrame, Readings]]:
    evidence = Evidence(lambda: read_batches(path, schema.names))
    for frame in _frames(schema, path):
        yield frame, schema.reader.from_frame(frame, frame.index[0], evidence)


def _history(schema: SeriesSchema, path: Path | None) -> Iterator[Readings]:
    with in_history(), suppress(NoRowsError):  # the first piece of a stream has none
        yield from (batch for _, batch in (_batches(schema, path) if path else ()))


def _is_in_order(batches: Iterable[Readings]) -> bool:
    last = None
    for batch in batches:
        joined = batch if last is None else Readings.join([last, batch])
        groups = joined.groups()
        arrival = groups.argsort(kind="stable")
        if ((np.diff(joined.values[arrival, TIME]) < 0) & (np.diff(groups[arrival]) == 0)).any():
            return False
        last = joined.latest(1)
    return True
