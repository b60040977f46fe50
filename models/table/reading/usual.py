"""Shortcuts for the few cells of a request, where calls to Arrow would cost far more than the model.

They take only the commonest spellings, as the model saved them, and raise one of `UNUSUAL` for any
other. The readers in `numbers` and `times` then decide, and name what is wrong. They also get any cell that
the rest of its table could settle otherwise.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any

from flowgauge.models.table.reading.notation import Notation, Settle, as_saved
from flowgauge.models.table.reading.numbers import EITHER_MARK, unit_around

UNUSUAL = (TypeError, ValueError, OverflowError)
_MOMENT = re.compile(
    r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?: (\d\d?):(\d\d)(?::(\d\d))?(?: ([AP])M)?)?", re.ASCII
)


def usual_numbers(cells: list[Any], notation: Notation, settle: Settle) -> list[float | None]:
    """From numbers, or from texts like -$1,234.50 and 3,2 ms."""
    pattern = _number_pattern(notation.decimal_mark, notation.unit)
    separator = "." if notation.decimal_mark == "," else ","

    def number(cell: Any) -> float:
        if type(cell) in (float, int):
            return float(cell)
        sign, _, digits = _parts(pattern, cell)
        if settle is not as_saved and re.match(EITHER_MARK, digits):
            raise ValueError(cell)
        return float(sign + digits.replace(separator, "").replace(",", "."))

    return [cell if cell is None else number(cell) for cell in cells]


@lru_cache
def _number_pattern(mark: str, unit: str) -> re.Pattern[str]:
    grouped = {".": r"|[1-9]\d{0,2}(?:,\d{3})+", ",": r"|[1-9]\d{0,2}(?:\.\d{3})+"}.get(mark, "")
    # Not every unit may stand on either side.
    sides = unit_around(unit, ""), unit_around("", unit)
    before, after = (re.escape(unit) if found == unit else "(?!)" for found in sides)
    digits = rf"(?:\d+{grouped})(?:[{mark or '.'}]\d+)?"
    return re.compile(rf"(-?)({before} ?)?({digits})(?(2)|(?: ?{after})?)", re.ASCII)


def usual_moments(cells: list[Any], notation: Notation, settle: Settle) -> list[datetime]:
    """From ISO 8601, or from texts like 31.01.2024 14:30 and 1/31/2024 2:30 PM."""
    try:
        return list(map(datetime.fromisoformat, cells))
    except ValueError:
        order = notation.date_order if settle is as_saved else ""
        return [_moment(cell, order) for cell in cells]


def _moment(cell: str, order: str) -> datetime:
    first, mark, second, third, hour, minute, seconds, half = _parts(_MOMENT, cell)
    if len(first) == 4 and len(third) < 4:
        date = first, second, third
    elif len(first) < 4 and len(third) == 4 and (order or mark == "."):
        date = (third, first, second) if order == "month" and mark != "." else (third, second, first)
    else:
        raise ValueError(cell)
    hours = int(hour or 0)
    if half:
        hours = (12, *range(1, 12)).index(hours) + 12 * (half == "P")
    year, month, day = map(int, date)
    return datetime(year, month, day, hours, int(minute or 0), int(seconds or 0))


def _parts(pattern: re.Pattern[str], cell: str) -> tuple[Any, ...]:
    if not (found := pattern.fullmatch(cell)):
        raise ValueError(cell)
    return found.groups()
