"""The service keeps nothing about its callers, so the client remembers the last rows of each time series."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flowgauge.client.bodies import Body, Table
from flowgauge.models.errors import InputError
from flowgauge.models.schema import ARROW
from flowgauge.models.series.clock import Clock
from flowgauge.models.series.reader import with_index
from flowgauge.models.table.cells import CellError, as_text, to_arrow
from flowgauge.models.table.containers import arrow_bytes
from flowgauge.models.table.names import find_names
from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.models.table.reading.notation import Notation


class Stretch(NamedTuple):
    """Rows of one series, in order."""

    rows: pd.DataFrame
    times: np.ndarray


class Timeline(Table):
    """A call's rows and the remembered ones, by series and then by time.

    `keys` gives each row's `series`, its `time`, and its `position` in the call, or -1 if it is remembered.
    """

    def __init__(self, rows: pd.DataFrame, keys: pd.DataFrame, history_rows: int) -> None:
        keys = keys.sort_values(["series", "time"])  # which leaves ties in their order
        self.rows, self.keys = rows.iloc[keys.index], keys.reset_index(drop=True)
        super().__init__(self.rows)
        self.history_rows = history_rows
        self._new = np.flatnonzero(keys["position"] >= 0)
        self.positions = keys["position"].to_numpy()[self._new]
        self._earlier = keys.groupby("series").cumcount().to_numpy()

    def __len__(self) -> int:
        return len(self._new)

    def body(self, start: int, stop: int) -> Body:
        own = self._new[start:stop]
        first = own[0] - min(self.history_rows, self._earlier[own[0]])
        history = np.setdiff1d(np.arange(first, own[-1]), own)
        return Body(arrow_bytes(self.table.take(np.r_[history, own])), ARROW, len(history))

    def position(self, index: int) -> int:
        return int(self.positions[index])


class History:
    def __init__(self) -> None:
        self._last: dict[str, Stretch] = {}  # by the name of the series

    def extended(self, frame: pd.DataFrame, description: dict[str, Any]) -> Timeline:
        """The rows of a call, with their past. `description` is the model's entry in `/models`."""
        rows, keys = _with_keys(frame, description)
        past_rows, past_keys = [], []
        for name, start in keys.groupby("series")["time"].min().items():
            last = self._last.get(name)
            if last is not None and last.rows.columns.equals(rows.columns):
                # A caller who goes back in time, as by sending a frame again, has only the rows before that.
                count = len(last.times) if last.times[-1] <= start else last.times.searchsorted(start)
                past_rows.append(last.rows.iloc[:count])
                past_keys.append(pd.DataFrame({"series": name, "time": last.times[:count], "position": -1}))
        rows = pd.concat([*past_rows, rows], ignore_index=True)
        keys = pd.concat([*past_keys, keys], ignore_index=True)
        return Timeline(rows, keys, description["history_rows"])

    def keep(self, timeline: Timeline) -> None:
        """Call it once the service has answered, so that refused rows are nobody's history."""
        times = timeline.keys["time"].to_numpy()
        for name, own in timeline.keys.groupby("series").indices.items():
            last = own[-timeline.history_rows :]
            self._last[name] = Stretch(timeline.rows.iloc[last].copy(), times[last].copy())


def _with_keys(frame: pd.DataFrame, description: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The model's columns under its own names, and the rows' keys as `Timeline` takes them."""
    schema, names = description["schema"], description["names"]
    time, series = schema["time"], schema["series"]
    frame = with_index(frame, [time, series] if series else [time])
    places = find_names(names, list(frame.columns), description["source_names"])
    frame = frame.iloc[:, places].set_axis(names, axis=1)
    clock = Clock(time, schema["has_dates"], Notation(**schema["time_notation"]))
    try:
        times = clock.read(to_arrow(frame[time]), Evidence(lambda: [frame]).for_column(names.index(time)))
    except CellError as error:
        raise InputError(f"row {error.index + 1}, column {time!r}: {error}") from None
    owners = [as_text(cell) or "" for cell in frame[series]] if series else ""
    return frame, pd.DataFrame({"series": owners, "time": times, "position": np.arange(len(frame))})
