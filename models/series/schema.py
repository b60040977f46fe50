"""The schema of a time series: a table's columns, a clock, and perhaps a column that names the series."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import Evaluate, Reasons, Schema
from flowgauge.models.series.clock import Clock
from flowgauge.models.series.reader import SeriesReader
from flowgauge.models.series.windows import CODE, TIME, Pace, Readings, Windows
from flowgauge.models.table.cells import as_text
from flowgauge.models.table.column import Column
from flowgauge.models.table.containers import Frame
from flowgauge.models.table.reading.notation import Notation
from flowgauge.models.table.schema import TableSchema


class SeriesSchema(Schema):
    """A model's row is a window, as `windows.py` lays it out, so it starts with the row's own cells.

    `end` is the time of the last training row, where a forecast with no history starts.
    """

    kind = "series"
    media_types = TableSchema.media_types
    reason_parts = ("value", "expected", "change")
    chunk_rows = 64
    named = True
    columns: list[Column]

    def __init__(
        self,
        table: TableSchema,
        clock: Clock,
        series: str | None,
        known: list[str],
        pace: Pace,
        history_rows: int,
        end: float,
    ) -> None:
        self.table, self.clock, self.series, self.known = table, clock, series, known
        self.pace, self.history_rows, self.end = pace, history_rows, end
        self.reader = SeriesReader(table, clock, series, known)
        self.columns, self.names, self.source_names = table.columns, self.reader.names, table.source_names
        self.reading_width = table.width + 2
        self.width = (history_rows + 1) * self.reading_width

    def to_manifest(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "table": self.table.to_manifest(),
            "clock": asdict(self.clock),
            "pace": asdict(self.pace),
            **{name: getattr(self, name) for name in ("series", "known", "history_rows", "end")},
        }

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "SeriesSchema":
        table = TableSchema.from_manifest(entry["table"])
        clock = Clock(**entry["clock"] | {"notation": Notation(**entry["clock"]["notation"])})
        pace = Pace(**entry["pace"])
        return cls(table, clock, entry["series"], entry["known"], pace, entry["history_rows"], entry["end"])

    def describe(self) -> dict[str, Any]:
        return self.table.describe() | {
            "kind": self.kind,
            "ignored": [name for name in self.source_names if name not in self.names],
            "time": self.clock.name,
            "has_dates": self.clock.has_dates,
            "time_notation": asdict(self.clock.notation),
            "step": self.pace.steps[0],
            "series": self.series,
            "history_rows": self.history_rows,
        }

    def facts(self, manifest: Manifest) -> dict[str, str]:
        facts = {
            "time": f"{self.clock.name}, usually in steps of {self.clock.duration(self.pace.steps[0])}",
            "history": f"each row is judged by the {self.history_rows} before it",
        }
        if self.series is not None:
            facts["series"] = f"{self.series}; {len(self.known)} have a level and a scale of their own"
        return facts

    def context(self) -> Schema | None:
        return self.table.context()

    def windows(self, readings: Readings, first: int = 0) -> np.ndarray:
        """The model's rows for the readings from `first` on. The ones before are only history."""
        return Windows.of(readings, self.pace, self.history_rows + 1)[first:]

    def parse(self, content: bytes, max_rows: int) -> pd.DataFrame:
        return self.table.parse(content, max_rows)

    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        return self.windows(self.reader.from_json(inputs, rows_before))

    def from_frame(self, frame: Frame) -> np.ndarray:
        return self.from_python(frame)

    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        return self.windows(self.reader.from_frame(data))

    def from_request(self, sent: Any, history: Any = None) -> np.ndarray:
        return self.with_history(sent[:0] if history is None else history, sent)

    def with_history(self, history: Any, sent: Any) -> np.ndarray:
        """The rows of `sent`, given the earlier ones in `history`. Each is a JSON list or a table."""
        if isinstance(history, list) and isinstance(sent, list):
            try:
                return self.windows(self.reader.from_json(history + sent), len(history))
            except InputError:
                pass  # find out which of the two has the fault
        with in_history():
            earlier = self._read(history)
        return self.windows(Readings.join([earlier, self._read(sent)]), len(earlier.values))

    def _read(self, source: Any) -> Readings:
        return self.reader.from_json(source) if isinstance(source, list) else self.reader.from_frame(source)

    def forecast(self, sample: Evaluate, noise: np.ndarray, history: Any) -> tuple[pd.DataFrame, np.ndarray]:
        with in_history():
            past = self._read([] if history is None else history).latest(self.history_rows)
        names = [] if past.keys is None else pd.unique(past.keys)
        if len(names) > 1:
            raise InputError(f"a forecast continues one series, but the history holds {len(names)}")
        paths, log_prob = self.draw_paths(sample, noise[None], past)
        frame = self.to_frame(paths[0])
        if self.series is not None and len(names):
            frame[self.series] = names[0]
        return frame, log_prob[0]

    def draw_paths(
        self, sample: Evaluate, noise: np.ndarray, past: Readings
    ) -> tuple[np.ndarray, np.ndarray]:
        """Readings that continue `past`, and their `log_prob`. `noise` is [paths, steps, values]."""
        paths, steps, _ = noise.shape
        readings = np.full((paths, steps + self.history_rows, self.reading_width), np.nan)  # newest first
        time, code = self.end, 0.0
        if len(past.values):
            readings[:, steps:] = self.windows(past)[-1].reshape(-1, self.reading_width)[:-1]
            time, code = past.values[-1, TIME:]
        future = readings[:, :steps][:, ::-1]
        future[..., TIME] = time + self.pace.steps[int(code)] * np.arange(1, steps + 1)
        future[..., CODE] = code
        if given := [index for index, column in enumerate(self.columns) if column.context]:
            noise, future[..., given] = noise[..., : -len(given)], noise[..., -len(given) :]
        log_prob = np.empty((paths, steps))
        for step in range(steps):
            window = readings[:, steps - 1 - step :][:, : self.history_rows + 1].reshape(paths, -1)
            future[:, step, :TIME], log_prob[:, step] = sample(np.hstack([noise[:, step], window]))
        return future, log_prob

    def to_frame(self, rows: np.ndarray) -> pd.DataFrame:
        """The newest reading of each row."""
        newest = rows[:, : self.reading_width]
        frame = self.table.to_frame(newest[:, :TIME])
        frame[self.clock.name] = self.clock.write(newest[:, TIME])
        if self.series is not None:
            frame[self.series] = "(new)"
        return frame[self.names]

    def to_json(self, rows: np.ndarray, latent: bool = False) -> list[Any]:
        return self.as_sent(self.to_frame(rows), range(len(rows)))

    def to_python(self, rows: np.ndarray, latent: bool = False) -> pd.DataFrame:
        return self.to_frame(rows)

    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        """Objects with the time and the series, and then the cells."""
        names = self.reader.indexing
        if isinstance(source, list):
            records = [self.reader.as_record(source[index], "") for index in indices]
            cells = self.table.as_sent(records, range(len(records)))
            return [
                {name: row[name] for name in names} | own for row, own in zip(records, cells, strict=True)
            ]
        frame, chosen = self.reader.as_frame(source), np.asarray(indices, dtype=np.int64)
        (times, *series), settle = self.reader.indexing_of(frame)
        written = self.clock.write(self.clock.read(times.take(chosen), settle)).tolist()
        indexing = [[time.isoformat() for time in written] if self.clock.has_dates else written]
        indexing += [list(map(as_text, cells.take(chosen).to_pylist())) for cells in series]
        rows = zip(zip(*indexing, strict=True), self.table.as_sent(frame, indices), strict=True)
        return [dict(zip(names, own, strict=True)) | cells for own, cells in rows]

    def explain(self, scores_of: Any, rows: np.ndarray, top: int) -> list[Reasons]:
        """`scores_of` is the module's `evidence`."""
        from flowgauge.models.series.scoring.explain import explain_windows  # which imports torch

        starts = range(0, len(rows), self.chunk_rows)
        batches = (rows[start : start + self.chunk_rows] for start in starts)
        return [own for batch in batches for own in explain_windows(self, batch, scores_of(batch), top)]

    def quote(self, reasons: Reasons, sent: Any) -> None:
        self.table.quote(reasons, sent)

    def current_cells(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : self.table.width]

    def count_novelties(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        return self.table.count_novelties(self.current_cells(rows))

    def example(self, count: int) -> np.ndarray:
        """The first has half a history. The last two hold a gap and a huge value."""
        cells = self.table.example(count + self.history_rows // 2)
        times = self.end + self.pace.steps[0] * np.arange(len(cells))
        readings = Readings(np.column_stack([cells, times, np.zeros(len(cells))]), None)
        return np.asarray(self.windows(readings, len(cells) - count))


SCHEMA = SeriesSchema


@contextmanager
def in_history() -> Iterator[None]:
    """Say that a fault lies in the history, whose rows are numbered apart."""
    try:
        yield
    except InputError as error:
        message = re.sub(r"^(row \d+ \()inputs", r"\1history", str(error))
        raise InputError(f"in the history, {message}") from None
