"""One column's cells, between the user's own values and the model's float64."""

import math
import reprlib
import unicodedata
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgauge.models.table.column import DATE_KINDS, Column

if TYPE_CHECKING:
    import pandas as pd

MISSING_WORDS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
TRUTH_WORDS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}
SECONDS_A_DAY = 86_400
FIRST_MONDAY = 4  # days after 1970-01-01


class CellError(ValueError):
    """A cell's value does not fit its column. The caller adds the row and the column."""

    def __init__(self, value: object, problem: str) -> None:
        super().__init__(f"{reprlib.repr(value)} {problem}")


def fold(text: object) -> str:
    """What is left of a name without its letter case, outer space and choice of Unicode form."""
    return unicodedata.normalize("NFKC", str(text)).strip().casefold()


def as_text(value: object) -> str | None:
    """A cell as a category's name, or None if it is a gap. 7.0 is "7": gaps turn whole numbers to floats."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    text = "" if value is None else str(value).strip()
    return None if text.casefold() in MISSING_WORDS else text


def days_of(moments: "pd.Series") -> np.ndarray:
    """Days since 1970. Moments with a time zone are taken in UTC."""
    if moments.dt.tz is not None:
        moments = moments.dt.tz_convert(None)
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def date_feature(kind: str, days: Any) -> Any:
    """What the model sees of a moment. Hours and weekdays come round again, so later rows stay normal."""
    if kind == "time_of_day":
        return np.round(days * SECONDS_A_DAY) % SECONDS_A_DAY / 3600
    return np.floor(days - FIRST_MONDAY) % 7 if kind == "weekday" else days


class CellFormat:
    def __init__(self, column: Column) -> None:
        self.column = column
        self.codes = {name: float(code) for code, name in enumerate(column.categories)}
        self._folded_codes = {fold(name): code for name, code in reversed(self.codes.items())}
        self._labels = np.array(column.labels(), dtype=object)

    def read(self, value: object, numbers_as_text: bool = False) -> float:
        """One cell's number. JSON has real numbers, so only a table may spell them as text."""
        kind = self.column.kind
        if isinstance(value, list | dict):
            raise CellError(value, "is not a single value")
        text = as_text(value)
        if text is None:
            return math.nan
        if kind == "category":
            return self.codes.get(text, self._folded_codes.get(fold(text), float(len(self.codes))))
        if kind == "boolean":
            if text.casefold() not in TRUTH_WORDS:
                raise CellError(value, "is not true or false")
            return TRUTH_WORDS[text.casefold()]
        if kind in DATE_KINDS:
            return float(date_feature(kind, _parse_days(text)))
        if numbers_as_text and isinstance(value, bool | np.bool_):
            return float(value)
        if isinstance(value, bool) or (isinstance(value, str) and not numbers_as_text):
            raise CellError(value, "is not a number")
        try:
            return float(value)  # type: ignore[arg-type]
        except OverflowError:
            raise CellError(value, "is too large for a float") from None
        except (TypeError, ValueError):
            raise CellError(value, "is not a number") from None

    def write(self, values: np.ndarray) -> np.ndarray:
        """The cells as Python objects, None for a gap."""
        column = self.column
        gaps = np.isnan(values)
        values = np.where(gaps, 0.0, values)
        if column.kind == "category":
            cells = self._labels[values.astype(np.int64).clip(0, len(column.categories))]
        elif column.kind == "boolean":
            cells = (values != 0).astype(object)
        elif column.kind in DATE_KINDS:
            cells = self._write_dates(values).astype(object)
        elif self.is_whole(values):
            cells = values.astype(np.int64).astype(object)
        else:
            cells = values.astype(object)
        cells[gaps] = None
        return cells

    def is_whole(self, values: np.ndarray) -> bool:
        exact = (values == np.round(values)) & (np.abs(values) < 2**63)
        return self.column.decimals == 0 and bool((exact | np.isnan(values)).all())

    def _write_dates(self, values: np.ndarray) -> np.ndarray:
        kind = self.column.kind
        days = (
            values if kind == "date" else self.column.anchor + values / (24 if kind == "time_of_day" else 1)
        )
        seconds = np.round(days.clip(-719_162, 2_932_896) * SECONDS_A_DAY)  # the years 1 to 9999
        whole_days = kind != "time_of_day" and self.column.decimals == 0
        return np.datetime_as_string(seconds.astype("datetime64[s]"), unit="D" if whole_days else "s")


def _parse_days(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise CellError(text, "is not a date like 2025-01-31 or 2025-01-31T14:30:00") from None
    offset = moment.utcoffset()
    elapsed = (moment.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()
    return (elapsed - (offset.total_seconds() if offset else 0)) / SECONDS_A_DAY
