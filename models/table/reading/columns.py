"""Turns a column of cells into numbers, booleans, datetimes or text."""

import shlex
import unicodedata
from functools import partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.reading.cells import (
    CellError,
    as_text,
    count,
    is_text,
    keep,
    without_placeholders,
)
from flowgauge.models.table.reading.conventions import Conventions
from flowgauge.models.table.reading.dates import TIMESTAMP, is_date, parse_dates
from flowgauge.models.table.reading.numbers import is_number, parse_numbers, plain_numbers

Kind = Literal["number", "text", "datetime"]

_CURRENCY = r"[$€£¥₹]"
_WITH_UNIT = (
    rf"^-?{_CURRENCY} ?-?\d[\d.,]*$|^-?\d[\d.,]*(?:[ \x{{a0}}]?(?:%|°.?|{_CURRENCY})| [\pL/]{{1,5}})$"
)
_FEW_CATEGORIES = 20


def convert(cells: pa.Array, name: str, kind: Kind | None, conventions: Conventions) -> pa.Array:
    """The column as `kind`, or as what its cells show it to be. Raises CellError."""
    if (values := convert_plain(cells, kind)) is not None:
        return values
    text = as_text(cells)
    if kind == "text":
        return _composed(text)
    filled = without_placeholders(text)
    advice = ""
    if kind is None:
        advice = f", unlike the rest of the column; correct it, or pass {_override(name)}"
        truth = _booleans(filled)
        if truth.null_count == filled.null_count < len(filled):
            return truth
        if (kind := _infer(text, filled, name)) == "text":
            return _composed(text)

    if kind == "datetime":
        values = parse_dates(filled, partial(conventions.date_order, name))
    elif (values := plain_numbers(filled)) is None:
        values = parse_numbers(filled, partial(conventions.decimal_mark, name))
        if not advice and values.null_count > filled.null_count:
            values = pc.coalesce(values, _booleans(filled).cast(pa.float64()))
    if values.null_count > filled.null_count:
        noun = "a date" if kind == "datetime" else "a number"
        raise CellError(text, pc.and_(filled.is_valid(), values.is_null()), f"is not {noun}{advice}")
    return values


def convert_plain(cells: pa.Array, kind: Kind | None) -> pa.Array | None:
    """The values, where they need no thought and no look at the rest of the column; otherwise None."""
    stored, types = cells.type, pa.types
    if kind in (None, "datetime") and (types.is_timestamp(stored) or types.is_date(stored)):
        return cells.cast(TIMESTAMP, safe=False)
    if kind not in (None, "number"):
        return None
    if types.is_boolean(stored):
        return cells.cast(pa.float64()) if kind else cells
    if types.is_integer(stored) or types.is_floating(stored) or types.is_null(stored):
        return cells.cast(pa.float64(), safe=False)
    if types.is_decimal(stored):
        return cells.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    if types.is_duration(stored):
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    if not is_text(cells):
        return None
    text = cells.cast(pa.string())
    numbers = plain_numbers(text)
    return None if numbers is None or (kind is None and _are_codes(text)) else numbers


def _are_codes(text: pa.Array) -> bool:
    """Whether the cells are digits alone, some with a leading zero, like postcodes."""
    if count(pc.match_substring(text[:256], ".")):
        return False
    padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    return bool(count(padded) and count(pc.and_(padded, pc.ascii_is_decimal(text))))


def _infer(text: pa.Array, filled: pa.Array, name: str) -> Kind:
    present = filled.drop_null()
    if not len(present):
        return "number" if text.null_count == len(text) else "text"
    allowed_strays = min(max(2, len(present) // 20), (len(present) - 1) // 2)

    def nearly_all(fits: pa.Array) -> bool:
        return len(present) - count(fits) <= allowed_strays

    if nearly_all(is_number(present)):
        return "text" if _are_codes(present) else "number"
    if nearly_all(is_date(present)):
        return "datetime"
    # As categories, amounts such as $12.50 would lose their order and most later ones would be unseen.
    has_unit = pc.match_substring_regex(filled, _WITH_UNIT)
    if nearly_all(has_unit) and len(present.unique()) > min(_FEW_CATEGORIES, max(len(present) // 2, 5)):
        raise CellError(
            text, has_unit, f"is a number with a unit; remove the units, or pass {_override(name)}"
        )
    return "text"


def _override(name: str) -> str:
    return f"--type {shlex.quote(f'{name}=category')}"


def _booleans(text: pa.Array) -> pa.Array:
    lower = pc.ascii_lower(text)
    return keep(pc.equal(lower, "true"), pc.is_in(lower, pa.array(["true", "false"])))


def _composed(text: pa.Array) -> pa.Array:
    """Accents in one form (NFC), so that a category is the same from macOS as from elsewhere."""
    if not count(pc.invert(pc.string_is_ascii(text))):
        return text
    coded = text.dictionary_encode()
    distinct = [unicodedata.normalize("NFC", value) for value in coded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(coded.indices)
