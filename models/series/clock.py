"""The column that orders a series: timestamps, as seconds since 1970 in UTC, or plain numbers."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import sub
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.table.cells import CellError, to_arrow
from flowgauge.models.table.reading.nested import Cells
from flowgauge.models.table.reading.notation import Notation, Settle
from flowgauge.models.table.reading.numbers import read_numbers
from flowgauge.models.table.reading.times import read_moments
from flowgauge.models.table.reading.usual import UNUSUAL, usual_moments

DAY = 86_400
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Clock:
    name: str
    has_dates: bool
    notation: Notation

    def read(self, cells: Cells, settle: Settle) -> np.ndarray:
        """Raises CellError."""
        times = self._read_few(cells, settle) if isinstance(cells, list) else None
        if times is None and self.has_dates:
            days, offsets = read_moments(to_arrow(cells), self.notation, settle)
            times = np.round(days * DAY - np.nan_to_num(offsets) * 60, 6)
        elif times is None:
            times = read_numbers(to_arrow(cells), self.notation, settle)
        if not (known := np.abs(times) < 1e300).all():
            row = int(known.argmin())
            raise CellError(row, to_arrow(cells)[row].as_py(), "is not a time, which every row needs")
        return times

    def _read_few(self, cells: list[Any], settle: Settle) -> np.ndarray | None:
        """The fast path, since calls to Arrow would cost more than a window's rows."""
        with suppress(*UNUSUAL, IndexError):
            if not self.has_dates:
                return np.array(cells, np.float64) if set(map(type, cells)) <= {int, float} else None
            moments = usual_moments(cells, self.notation, settle)
            epoch = _EPOCH if moments[0].tzinfo is None else _EPOCH.replace(tzinfo=UTC)
            return np.fromiter(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))), np.float64)
        return None

    def write(self, times: np.ndarray) -> pd.Series:
        if not self.has_dates:
            is_whole = (times == times.round()).all() and (np.abs(times) < 2**63).all()
            return pd.Series(times.astype(np.int64) if is_whole else times)
        moments = pd.Series(np.rint(times.clip(-6e10, 2.5e11) * 1e6).astype("datetime64[us]"))
        if self.notation.zone or self.notation.offsets:
            return moments.dt.tz_localize("UTC").dt.tz_convert(self.notation.zone or "UTC")
        return moments

    def duration(self, time: float) -> str:
        return str(timedelta(seconds=time)) if self.has_dates else f"{time:g}"
