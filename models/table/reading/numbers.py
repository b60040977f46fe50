"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, (12) and 12-."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.reading.cells import CellError, count, keep

_SPACES = r" '\x{a0}\x{202f}\x{2009}\x{2019}"


def _pattern(mark: str, separator: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator}{_SPACES}]\d{{3}})+"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if separator == "," else ""
    digits = rf"(?:(?:\d+|{grouped}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+)"
    return rf"(?i)^[+-]?(?:{digits}(?:e[+-]?\d+)?|inf|infinity)$"


# By decimal mark.
_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def _with_plain_signs(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if count(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))):
        text = pc.replace_substring_regex(text, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")
    return text


def is_number(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(_with_plain_signs(text), "|".join(_NUMBER.values()))


def decimal_marks(text: pa.Array) -> set[str]:
    """The decimal marks that these cells prove, as 0.5 and 1.234,5 do and 1.234 does not."""
    point, comma = (pc.match_substring_regex(text, pattern) for pattern in _NUMBER.values())
    proofs = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    return {mark for mark, proof in proofs.items() if count(proof)}


def plain_numbers(cells: pa.Array) -> pa.Array | None:
    """The fast path: float64 if every cell is a number as programs write it and can mean nothing else."""
    try:
        head = cells[:16].cast(pa.float64())  # a failing cast is slow, so most fail on a few cells
        numbers = cells.cast(head.type)
    except pa.ArrowInvalid:
        return None
    if not count(pc.match_substring(cells[:256], ".")) and not count(pc.match_substring(cells, ".")):
        return numbers
    for part in (cells[:256], cells):
        if count(pc.match_substring_regex(part, r"^[+-]?(0|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|[eE]")):
            return numbers
    return None


def parse_numbers(text: pa.Array, find_mark: Callable[[str], str | None]) -> pa.Array:
    """Float64, with null for cells that are not numbers.

    For a cell such as 1,234, `find_mark` gets the mark in it and says which is the column's decimal mark.
    """
    signed = _with_plain_signs(text)
    uses_point, uses_comma = (pc.match_substring_regex(signed, pattern) for pattern in _NUMBER.values())
    valid = pc.or_(uses_point, uses_comma)
    doubtful = pc.match_substring_regex(signed, _EITHER_MARK)
    if count(doubtful):
        mark = find_mark("," if count(pc.match_substring(signed.filter(doubtful), ",")) else ".")
        if mark is None or count(pc.and_not(valid, uses_point if mark == "." else uses_comma)):
            raise CellError(
                text,
                doubtful,
                "could have a decimal mark or a thousands separator; save the numbers without thousands "
                "separators, in a comma-separated file with decimal points",
            )
        uses_point = pc.if_else(doubtful, mark == ".", uses_point)
    bare = keep(signed, valid)
    if count(pc.match_substring_regex(bare, f"[{_SPACES}]")):
        bare = pc.replace_substring_regex(bare, f"[{_SPACES}]", "")
    as_point = pc.replace_substring(bare, ",", "")
    as_comma = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
    return pc.if_else(uses_point, as_point, as_comma).cast(pa.float64())
