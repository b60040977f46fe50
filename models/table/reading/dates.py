"""Dates and times as people write them: 2024-01-31T12:00Z, 31.01.2024, 1/31/24 3:05 PM, 31 Jan 2024."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from flowgauge.models.table.reading.cells import CellError, count, keep

TIMESTAMP = pa.timestamp("us")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?(?:$|[ T])"
_YEAR_LAST = r"^(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?P<year>\d{4}|\d\d)(?P<time>$|,? .*)"
_DOTTED = r"^\d\d?\. ?\d\d?\. ?\d{4}(?:$|,? )|^\d\d\.\d\d\.\d\d(?:$|,? )"
_NAMED = rf"(?i)^(?:[a-z]+,? )?(?:\d\d?[-/ ]{_MONTH}[-/ ,]+\d\d|{_MONTH} +\d\d?,? .*\d{{4}})"
_COMPACT = r"^(?:19|20)\d{6}(?:$|T)"
_CLOCK_TIME = re.compile(r"(?i)\b\d\d?(:[\d:.]+ ?)[ap]m")  # pandas recognises it only in the morning
_MAX_SPELLINGS = 8


def is_date(text: pa.Array) -> pa.Array:
    """Which cells have the shape of a date."""
    return pc.match_substring_regex(text, "|".join((_YEAR_FIRST, _YEAR_LAST, _DOTTED, _NAMED)))


def _leading_numbers(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    parts = pc.extract_regex(text, _YEAR_LAST)
    first, second = (pc.struct_field(parts, name).cast(pa.int8()) for name in ("first", "second"))
    return first, second


def date_orders(text: pa.Array) -> set[str]:
    """What these cells prove to come first: "day", as 31/01/2024 does, or "month"."""
    first, second = _leading_numbers(text)
    return {order for order, part in (("day", first), ("month", second)) if count(pc.greater(part, 12))}


def parse_dates(text: pa.Array, find_order: Callable[[], str | None]) -> pa.Array:
    """Timestamps, with null for cells that are not dates. Those with a time zone are moved to UTC."""
    candidates = keep(text, pc.or_(is_date(text), pc.match_substring_regex(text, _COMPACT)))
    for iso_type in (TIMESTAMP, pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            candidates[:16].cast(iso_type)  # a failing cast is slow, so most fail on a few cells
            return candidates.cast(iso_type).cast(TIMESTAMP)

    first, second = _leading_numbers(candidates)
    differ = pc.not_equal(first, second)
    order = find_order() if count(differ) else "day"
    if order is None:
        raise CellError(text, differ, "could have the day or the month first; write dates as 2024-01-31")
    return _parse_any(_year_first(candidates, order))


def _year_first(text: pa.Array, order: str) -> pa.Array:
    for pattern, replacement in (
        (r"^(\d\d?)\. ?(\d\d?)\. ?(\d{4}|\d\d)($|,? .*)", r"y\3-\2-\1\4"),
        (_YEAR_LAST, r"y\3-\2-\1\4" if order == "day" else r"y\3-\1-\2\4"),
        (rf"(?i)^(\d\d?)[-/ ]({_MONTH})[-/ ](\d\d)($| .*)", r"y\3-\2-\1\4"),
        (r"^y(69|[7-9]\d)-", r"19\1-"),  # two-digit years turn where strptime's do
        (r"^y(\d\d)-", r"20\1-"),
        (r"^y", ""),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _parse_any(text: pa.Array) -> pa.Array:
    """Try ISO 8601, then the spelling of the first cell still unread, and so on."""
    unread = text.to_pandas().dropna()
    parsed = pd.Series(pd.NaT, index=range(len(text)), dtype="datetime64[us]")
    spelling: str | None = "ISO8601"
    for _ in range(_MAX_SPELLINGS):
        if spelling:
            found = pd.to_datetime(unread, format=spelling, errors="coerce", utc=True).dropna()
            parsed[found.index] = found.dt.tz_localize(None).dt.as_unit("us")
            unread = unread.drop(found.index)
        if unread.empty:
            break
        with warnings.catch_warnings(action="ignore"):
            spelling = guess_datetime_format(_CLOCK_TIME.sub(r"11\1AM", unread.iloc[0]))
        if not spelling or "%d-%m" in spelling:  # 2024-13-01 is a fault, not year-day-month
            spelling, unread = None, unread.iloc[1:]
    return pa.Array.from_pandas(parsed, type=TIMESTAMP)
