"""Learn how a column writes its times, and what about them will come round again in later rows."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy  # loads its slow `stats` on first use, which scoring never comes to

from flowgauge.models.table.cells import count, filled_text
from flowgauge.models.table.column import Column
from flowgauge.models.table.fields import date_feature, time_between
from flowgauge.models.table.reading.notation import Notation, Settle
from flowgauge.models.table.reading.times import (
    CLOCK,
    MINUTES_A_DAY,
    Moments,
    date_orders,
    in_zone,
    read_moments,
)

DAYS_FOR_HOURS, DAYS_FOR_WEEKDAYS = 2, 13  # the spans that show each hour, or each weekday, twice
LONG_AGO_DAYS = 365  # before the first training row; or the span of those rows, if that is longer
# One zone for each common rule of summer time, since a winter's offsets do not show the summer's.
ZONES = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Helsinki")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")),
    *("America/St_Johns", "America/Santiago", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)


def time_columns(
    column: Column, cells: pa.Array, kind: str, settle: Settle, earlier: dict[str, Moments]
) -> tuple[list[Column], list[np.ndarray]]:
    """The columns that a timestamp gives, and their numbers. `earlier` holds the row's other timestamps."""
    notation = _learn_notation(cells, settle)
    moments = read_moments(cells, notation, settle)
    known = moments.days[~np.isnan(moments.days)]
    days = np.unique(known) if len(known) else np.zeros(1)
    has_time = kind == "time_of_day" or (kind != "weekday" and bool((days % 1).any()))
    column = replace(column, notation=replace(notation, has_time=has_time or not notation.has_date))
    if not notation.has_date:
        kind = "time_of_day"
    elif kind == "timestamp" and not column.context and (start := _closest_start(moments, earlier)):
        return [replace(column, since=start)], [time_between(earlier[start], moments, has_time)]
    elif kind == "timestamp":
        earlier[column.name] = moments

    kinds = [kind] if kind != "timestamp" else _recurring_parts(days)
    anchor = np.floor(days[-1]) if "time_of_day" in kinds or kind == "weekday" else days[-1]
    if "weekday" in kinds:
        anchor -= date_feature(Column("", "weekday"), anchor)
    earliest = np.floor(days[0] - max(LONG_AGO_DAYS, np.ptp(days)))
    column = replace(column, anchor=float(anchor), earliest=float(earliest))
    names = [column.name, *(f"{column.name} ({part.replace('_', ' ')})" for part in kinds[1:])]
    columns = [replace(column, name=name, kind=part) for name, part in zip(names, kinds, strict=True)]  # type: ignore[arg-type]
    return columns, [date_feature(part, moments.days) for part in columns]


def _recurring_parts(days: np.ndarray) -> list[str]:
    hours = np.unique(date_feature(Column("", "time_of_day"), days))
    has_hours = len(hours) > 2 and np.ptp(days) >= DAYS_FOR_HOURS
    # Dates a month apart fall on weekdays by chance.
    has_weekdays = np.ptp(days) >= DAYS_FOR_WEEKDAYS and np.median(np.diff(np.unique(np.floor(days)))) <= 7
    return ["time_of_day"] * bool(has_hours) + ["weekday"] * bool(has_weekdays) + ["long_ago"]


def _closest_start(end: Moments, earlier: dict[str, Moments]) -> str | None:
    """The timestamp that this one follows, if any: the gap must vary less than either of them does."""
    known = ~np.isnan(end.days)
    spreads: dict[str, float] = {}
    for name, start in list(earlier.items())[-20:] if known.any() else ():
        starts, ends = start.days[known], end.days[known]
        if np.isnan(starts).mean() < 0.01:
            gap, *own = scipy.stats.iqr([ends - starts, starts, ends], axis=1, nan_policy="omit")
            spreads |= {name: gap} if gap < min(own) else {}
    return min(spreads, key=spreads.__getitem__, default=None)


def _learn_notation(cells: pa.Array, settle: Settle) -> Notation:
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        text, notation = pa.array([], pa.string()), Notation(zone=getattr(cells.type, "tz", None) or "")
    else:
        text = filled_text(cells).drop_null()
        has_date = 2 * count(pc.match_substring_regex(text[:256], CLOCK)) <= len(text[:256])
        notation = Notation(date_order=settle(date_orders, text, "") or "", has_date=has_date)
    days, offsets = read_moments(cells, notation, settle)
    if np.isnan(days).all():
        return notation
    years = 1970 + np.unique(days[~np.isnan(days)] // 365.2425)
    middle = (years[0] + years[-1]) / 2
    if len(text) and notation.has_date and not count(pc.match_substring_regex(text[:256], r"(19|20)\d\d")):
        # Two-digit years are kept together, in the latest century that does not put most of them far ahead.
        latest = date.today().year + 10
        middle = latest - (latest - scipy.stats.circmean(years % 100, high=100)) % 100
    notation = replace(notation, first_year=max(1000, round(middle) - 50))
    if notation.zone or not (aware := ~np.isnan(offsets)).any():
        return notation
    zone = "UTC" if text[0].as_py().upper().endswith(("Z", "UTC")) else _zone_of(days[aware], offsets[aware])
    return replace(notation, zone=zone, offsets=np.unique(offsets[aware]).astype(int).tolist())


def _zone_of(days: np.ndarray, offsets: np.ndarray) -> str:
    """A zone that has these offsets at these times, or "" for rows from several zones."""
    step = len(days) // 10_000 + 1
    utc, wanted = (days - offsets / MINUTES_A_DAY)[::step], offsets[::step]
    hours, minutes = divmod(abs(int(offsets[0])), 60)
    zones = (*ZONES, f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}")
    return next((zone for zone in zones if (in_zone(utc, zone).offsets == wanted).all()), "")
