"""Dates and times as people write them: 2024-01-31T12:00Z, 31.01.2024, 1/31/24 3:05 PM, 20240131, 13:05."""

import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from flowgauge.models.table.cells import CellError, count, filled_text, keep, refuse
from flowgauge.models.table.reading.notation import UNKNOWN, Notation, Settle, as_proven

MINUTES_A_DAY = 1440
CLOCK = r"(?i)^(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[ap]m)?$"
COMPACT = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:(?:0[1-9]|[12]\d|3[01])(?:T.+|\d{6})?)?$"
_TIMESTAMP = pa.timestamp("us")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = r"^\d{4}[-/.](?:\d\d?|[A-Za-z]{3,9})[-/.]\d\d?(?:$|[ T])|^(?:19|20)\d\d-(?:0[1-9]|1[0-2])$"
_YEAR_LAST = r"^(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?P<year>\d{4}|\d\d)(?P<time>$|,? .*)"
_DOTTED = r"^\d\d?\. ?\d\d?\. ?\d{4}(?:$|,? )|^\d\d\.\d\d\.\d\d(?:$|,? )"
_NAMED = rf"(?i)^(?:[a-z]+,? )?(?:\d\d?[-/ ]{_MONTH}[-/ ,]+\d\d|{_MONTH} +(?:\d\d?,? .*)?\d{{4}})"
_OFFSET = (
    r"(?i)^(?P<local>.*(?:\d:\d\d|T\d\d)[\d:.,]*(?: ?[ap]m)?) ?(?P<offset>Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$"
)
_CLOCK_TIME = re.compile(r"(?i)\b\d\d?(:[\d:.]+ ?)[ap]m")  # pandas recognises it only in the morning
_END_OF_DAY = r"[ T]24:00(?::00(?:\.0+)?)?$"  # as meters write the end of their last hour
_MAX_SPELLINGS = 8
_MICROSECONDS_A_DAY = 86_400e6
MANY_CELLS = 2000


class Moments(NamedTuple):
    days: Any  # since 1970, on the local clock; NaN for a gap
    offsets: Any  # of that clock, in minutes east of UTC; NaN if unknown


def read_moments(cells: pa.Array, notation: Notation = UNKNOWN, settle: Settle = as_proven) -> Moments:
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        moments = Moments(_days(cells), np.full(len(cells), np.nan))
        if zone := getattr(cells.type, "tz", None):
            moments = in_zone(moments.days, zone)
    else:
        moments = _parse(filled_text(cells), notation, settle)
    days, offsets = moments
    if notation.zone and (foreign := ~np.isnan(offsets) & ~np.isin(offsets, notation.offsets)).any():
        moved = in_zone(days - offsets / MINUTES_A_DAY, notation.zone)
        return Moments(np.where(foreign, moved.days, days), np.where(foreign, moved.offsets, offsets))
    return moments


def in_zone(utc_days: np.ndarray, zone: str) -> Moments:
    utc = pd.DatetimeIndex(np.round(utc_days * 86_400).astype("datetime64[s]"))
    shifts = utc.tz_localize("UTC").tz_convert(zone).tz_localize(None) - utc
    offsets = shifts.to_numpy() / np.timedelta64(1, "m")
    return Moments(utc_days + offsets / MINUTES_A_DAY, offsets)


def _days(cells: pa.Array) -> np.ndarray:
    return (
        cells.cast(_TIMESTAMP, safe=False).cast(pa.int64()).to_numpy(zero_copy_only=False)
        / _MICROSECONDS_A_DAY
    )


def is_date(text: pa.Array) -> pa.Array:
    """Which cells have the shape of a date, and could not be a number."""
    return pc.match_substring_regex(text, "|".join((_YEAR_FIRST, _YEAR_LAST, _DOTTED, _NAMED)))


def date_orders(text: pa.Array) -> set[str]:
    """What these cells prove to come first: "day", as 31/01/2024 does, or "month"."""
    dates = pc.utf8_slice_codeunits(text, 0, len("31/01/2024, ")).unique()
    parts = zip(("day", "month"), _leading_numbers(dates), strict=True)
    return {order for order, part in parts if count(pc.greater(part, 12))}


def _leading_numbers(text: pa.Array) -> list[pa.Array]:
    return [part.cast(pa.int8()) for part in pc.extract_regex(text, _YEAR_LAST).flatten()[:2]]


def year_first(text: pa.Array, notation: Notation, settle: Settle) -> pa.Array:
    """The dates with a four-digit year in front, so that they can be read in only one way."""
    first, second = _leading_numbers(text)
    order: str | None = "day"
    doubtful = pc.and_(pc.not_equal(first, second), pc.less_equal(pc.max_element_wise(first, second), 12))
    if count(doubtful) and not (order := settle(date_orders, text, notation.date_order)):
        refuse(text, doubtful, "could have the day or the month first; write dates as 2024-01-31")
    month_first = pc.if_else(doubtful, order == "month", pc.greater(second, 12))
    text = pc.coalesce(pc.replace_substring_regex(keep(text, month_first), _YEAR_LAST, r"y\3-\1-\2\4"), text)
    century, turn = divmod(notation.first_year, 100)
    for pattern, replacement in (
        (_YEAR_LAST, r"y\3-\2-\1\4"),
        (r"^(\d\d?)\. ?(\d\d?)\. ?(\d{4}|\d\d)($|,? .*)", r"y\3-\2-\1\4"),
        (rf"(?i)^(\d\d?)[-/ ]({_MONTH})[-/ ](\d\d)($| .*)", r"y\3-\2-\1\4"),
        (f"^y({'|'.join(f'{year:02}' for year in range(turn, 100))})-", rf"{century}\1-"),
        (r"^y(\d\d)-", rf"{century + 1}\1-"),
        (r"^y", ""),
        (rf"(?i)^({_MONTH}) +(\d{{4}})$", r"\2-\1-01"),
        (r"^(\d{4})(\d\d)$", r"\1-\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _parse(text: pa.Array, notation: Notation, settle: Settle) -> Moments:
    offsets = np.full(len(text), np.nan)
    if (days := _iso_days(text)) is not None:
        return Moments(days, offsets)
    local, written = pc.extract_regex(text, _OFFSET).flatten()
    if written.null_count < len(written):
        coded = written.dictionary_encode(null_encoding="encode")
        offsets = np.array(list(map(_minutes, coded.dictionary.to_pylist())))[coded.indices.to_numpy()]
    local = pc.coalesce(local, text)
    if not notation.has_date:
        local = pc.replace_substring_regex(local, CLOCK, r"1970-01-01 \0")
    days = _iso_days(local)
    if days is None and notation.has_date and len(local) >= MANY_CELLS:
        days = _days_by_halves(local, notation, settle)
    if days is None:
        shaped = keep(local, pc.or_(is_date(local), pc.match_substring_regex(local, COMPACT)))
        rewritten = year_first(shaped, notation, settle)
        if (days := _iso_days(rewritten)) is None:
            ends_day = np.array(pc.match_substring_regex(rewritten, _END_OF_DAY).fill_null(False))
            days = _days_in_any_spelling(pc.replace_substring_regex(rewritten, _END_OF_DAY, "")) + ends_day
    wanted = "a date like 2025-01-31 or 2025-01-31T14:30:00" if notation.has_date else "a time like 14:30"
    refuse(text, pc.and_(text.is_valid(), np.isnan(days)), f"is not {wanted}")
    return Moments(days, offsets)


def _minutes(offset: str | None) -> float:
    if offset is None:
        return np.nan
    hours, minutes = divmod(int(re.sub(r"\D", "", offset).ljust(4, "0")), 100)
    return (-1 if offset[0] == "-" else 1) * (hours * 60 + minutes)


def _iso_days(text: pa.Array) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        _days(text.drop_null()[:16])  # a failing cast is slow, so most fail on a few cells
        return _days(text)
    return None


def _days_by_halves(text: pa.Array, notation: Notation, settle: Settle) -> np.ndarray | None:
    """Dates repeat, and so do times of day, so each is read once. None if a cell is not simply the two."""
    halves = [(pc.replace_substring_regex(text, r",? \d\d?:.*", "").dictionary_encode(), notation)]
    if count(pc.match_substring(text, ":")):
        clocks = pc.replace_substring_regex(text, r"^[^:]* ", "").dictionary_encode()
        if not pc.all(pc.match_substring_regex(clocks.dictionary, CLOCK)).as_py():
            return None
        halves.append((clocks, Notation(has_date=False)))
    if len(halves[0][0].dictionary) == len(text):
        return None
    microseconds = np.zeros(len(text))
    for half, own_notation in halves:
        try:
            days = _parse(half.dictionary, own_notation, settle).days
        except CellError:
            return None  # reading the whole cells names the row
        microseconds += pa.array(np.rint(days * _MICROSECONDS_A_DAY)).take(half.indices).to_numpy(False)
    return microseconds / _MICROSECONDS_A_DAY


def _days_in_any_spelling(text: pa.Array) -> np.ndarray:
    """Try ISO 8601, then the spelling of the first cell still unread, and so on."""
    cells, days = text.to_numpy(zero_copy_only=False), np.full(len(text), np.nan)
    unread = np.flatnonzero(text.is_valid())
    spelling: str | None = "ISO8601"
    for _ in range(_MAX_SPELLINGS):
        if spelling:
            found = pd.to_datetime(cells[unread], format=spelling, errors="coerce", utc=True)
            days[unread] = _days(pa.array(found))
            unread = unread[found.isna()]
        if not len(unread):
            break
        with warnings.catch_warnings(action="ignore"):
            spelling = guess_datetime_format(_CLOCK_TIME.sub(r"11\1AM", cells[unread[0]]))
        if not spelling or "%d-%m" in spelling:  # 2024-13-01 is a fault, not year-day-month
            spelling, unread = None, unread[1:]
    return days
