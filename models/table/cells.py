"""Raw cells: a column as a file or a caller holds it, before it is read as one type."""

import json
import re
import reprlib
import unicodedata
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.errors import InputError

MISSING_WORDS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
DASHES = frozenset({"-", "--", "\N{EN DASH}", "\N{EM DASH}"})
# These can be real categories, so they are gaps only among numbers, times and booleans.
PLACEHOLDERS = MISSING_WORDS | {
    *(*DASHES, ".", "none", "n.a.", "-nan", "\\n"),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
}
_ARROW_TAKES = (str, bool, timedelta, list, np.ndarray)  # in a list with no other type
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_WHOLE_NUMBER_WITH_POINT = re.compile(r"(-?\d+)\.0+")


class CellError(InputError):
    """The cell at `index` does not fit its column. The schema adds the row and the column to the message."""

    def __init__(self, index: int, value: object, problem: str) -> None:
        super().__init__(f"{reprlib.repr(value)} {problem}")
        self.index = index


def refuse(cells: pa.Array, faulty: Any, problem: str) -> None:
    """Raise for the first cell that the mask `faulty` marks, if there is one."""
    if (index := pc.index(pa.array(faulty), True).as_py()) >= 0:
        raise CellError(index, cells[index].as_py(), problem)


def to_arrow(values: Any) -> pa.Array:
    """A list, a pandas column or an Arrow column as one array. Values of mixed types become text."""
    if not isinstance(values, list | pa.Array | pa.ChunkedArray):
        try:
            if str(values.dtype) == "object":
                raise TypeError  # Arrow would move times of several zones to one, and take true for 1
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, TypeError):
            values = values.to_numpy(object, na_value=None).tolist()
        if isinstance(getattr(values, "type", None), pa.ExtensionType):  # periods and intervals
            values = values.to_pandas().astype(str).tolist()
    if isinstance(values, list):
        types = set(map(type, values)) - {type(None)}
        if types <= {int, float} or (len(types) == 1 and types.pop() in _ARROW_TAKES):
            with suppress(pa.ArrowException, OverflowError, UnicodeError):
                return pa.array(values)
        texts = [None if value is None else spell(value).encode(errors="replace") for value in values]
        return pa.array(texts, pa.string())
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def spell(value: Any) -> str:
    """A Python value as a CSV file would hold it."""
    if isinstance(value, bool | list | tuple | dict | np.ndarray):
        return json.dumps(value, ensure_ascii=False, default=lambda x: getattr(x, "tolist", x.__str__)())
    if isinstance(value, float):
        # A fourth decimal shows that the point in 1.234 does not separate thousands.
        return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", str(value).removesuffix(".0"))
    return str(value)


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def count(mask: pa.Array) -> int:
    return pc.sum(mask).as_py() or 0


def keep(cells: pa.Array, mask: pa.Array) -> pa.Array:
    """The cells, with null wherever the mask is not true."""
    return pc.if_else(mask, cells, None)


def filled_text(cells: pa.Array) -> pa.Array:
    """Cells of any type as stripped text, with null for gaps and placeholders."""
    try:
        if pa.types.is_floating(cells.type):
            with suppress(pa.ArrowInvalid):
                cells = cells.cast(pa.int64())  # as text, 20230623120000.0 would get an exponent
        text = cells.cast(pa.string())
    except pa.ArrowException:  # lists, records, raw bytes
        text = pa.array([None if value is None else spell(value) for value in cells.to_pylist()], pa.string())
    text = pc.utf8_trim_whitespace(text)
    return keep(text, pc.invert(pc.is_in(pc.ascii_lower(text), pa.array(list(PLACEHOLDERS)))))


def distinct_cells(cells: pa.Array) -> tuple[list[Any], np.ndarray]:
    """The distinct values, and each cell's index among them."""
    try:
        coded = cells.dictionary_encode(null_encoding="encode")
    except pa.ArrowException:  # lists and records
        return cells.to_pylist(), np.arange(len(cells))
    return coded.dictionary.to_pylist(), coded.indices.fill_null(0).to_numpy()


def as_text(value: object) -> str | None:
    """A cell as a category's name, or None for a gap. 7.0 is "7": gaps turn whole numbers into floats."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = "" if value is None else spell(value) if isinstance(value, list | dict) else str(value).strip()
    if text.endswith("0") and (whole := _WHOLE_NUMBER_WITH_POINT.fullmatch(text)):
        return whole[1]
    return None if text.casefold() in MISSING_WORDS else text


def fold(text: object) -> str:
    """What is left of a name without its letter case, outer space, typography and Unicode form."""
    return unicodedata.normalize("NFKC", str(text)).strip().casefold().translate(_PLAIN_PUNCTUATION)
