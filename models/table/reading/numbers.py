"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, (12), 12-, $12.50 and 3.2ms."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.cells import count, filled_text, is_text, keep, refuse
from flowgauge.models.table.reading.notation import UNKNOWN, Notation, Settle, as_proven, as_saved

_SPACES = r" '\x{a0}\x{202f}\x{2009}\x{2019}"
# The blocks of Unicode that hold letters. Arrow compiles a pattern at each call, and each \pL takes 1 ms.
LETTERS = r"A-Za-zªµºÀ-\x{1fff}\x{210a}-\x{212b}\x{2c00}-\x{2dff}\x{3040}-\x{d7ff}\x{ff21}-\x{ffdc}"
_WITH_UNIT = (
    rf"^(?P<sign>[-+(]?)(?P<before>[{LETTERS}]{{0,3}}\p{{Sc}}|[{LETTERS}]{{2,3}}\.?)?[{_SPACES}]?"
    rf"(?P<digits>[-+(]?[.,]?\d(?:[\d.,{_SPACES}]*\d)?(?:[eE][+-]?\d+)?)[{_SPACES}]?"
    rf"(?P<after>[{LETTERS}\p{{Sc}}%‰°℃][{LETTERS}\p{{Sc}}/²³.]{{0,7}})?(?P<end>[-)]?)$"
)
_PROVES_POINT = re.compile(r"^[+-]?(0|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|[eE]")
_AROUND_DIGITS = re.compile(r"-?(\D{0,5})[\d.,]*\d(\D{0,9})", re.ASCII)
EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def _pattern(mark: str, separator: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator}{_SPACES}]\d{{3}})+"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if separator == "," else ""
    digits = rf"(?:(?:\d+|{grouped}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+)"
    return rf"(?i)^[+-]?(?:{digits}(?:e[+-]?\d+)?|inf|infinity)$"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}  # by decimal mark


def read_numbers(cells: pa.Array, notation: Notation = UNKNOWN, settle: Settle = as_proven) -> np.ndarray:
    """Float64, with NaN for a gap. A duration is in seconds, and true is 1."""
    may_compare = settle is not as_saved  # the fast path takes 0.5 as proof that 1.234 has a decimal point
    if (may_compare or not is_text(cells)) and (numbers := plain_numbers(cells)) is not None:
        return numbers.to_numpy(zero_copy_only=False)
    filled = filled_text(cells)
    if may_compare and (numbers := plain_numbers(filled)) is not None:
        return numbers.to_numpy(zero_copy_only=False)
    text, units = split_units(filled)
    wanted = f"a number in {notation.unit}" if notation.unit else "a number"
    refuse(filled, pc.and_(pc.not_equal(units, ""), pc.not_equal(units, notation.unit)), f"is not {wanted}")
    uses_point, uses_comma = (pc.match_substring_regex(text, pattern) for pattern in _NUMBER.values())
    bare = keep(text, pc.or_(uses_point, uses_comma))
    if count(doubtful := pc.match_substring_regex(text, EITHER_MARK)):
        mark = settle(decimal_marks, text, notation.decimal_mark)
        if mark is None or (not mark and count(pc.match_substring(text.filter(doubtful), ","))):
            problem = "could have a decimal mark or a thousands separator; write it like 1234 or 1.2340"
            refuse(filled, doubtful, problem)
        uses_point = pc.if_else(doubtful, mark != ",", uses_point)
    if count(pc.match_substring_regex(bare, f"[{_SPACES}]")):
        bare = pc.replace_substring_regex(bare, f"[{_SPACES}]", "")
    as_comma = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
    numbers = pc.if_else(uses_point, pc.replace_substring(bare, ",", ""), as_comma).cast(pa.float64())
    if numbers.null_count > filled.null_count:
        truths = pc.index_in(pc.ascii_lower(filled), pa.array(["false", "true"]))
        numbers = pc.coalesce(numbers, truths.cast(pa.float64()))
        refuse(filled, pc.and_(filled.is_valid(), numbers.is_null()), f"is not {wanted}")
    return numbers.to_numpy(zero_copy_only=False)


def plain_numbers(cells: pa.Array) -> pa.Array | None:
    """The fast path: float64 if every cell is a number as programs write it and can mean nothing else."""
    stored, types = cells.type, pa.types
    if types.is_float64(stored):
        return cells
    if types.is_duration(stored):
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    if types.is_decimal(stored):
        return cells.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    try:
        cells[:16].cast(pa.float64(), safe=False)  # a failing cast is slow, so most fail on a few cells
        numbers = cells.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        return None
    if not is_text(cells) or any(map(_PROVES_POINT.search, filter(None, cells[:8].to_pylist()))):
        return numbers
    text = cells.cast(pa.string())
    has_point = count(pc.match_substring(text, "."))
    return None if has_point and not count(pc.match_substring_regex(text, _PROVES_POINT.pattern)) else numbers


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell without its unit and with a plain sign, and the unit. It is "" or null if there is none."""
    text, usual_units = _cut_first_unit(pc.replace_substring(text, "\N{MINUS SIGN}", "-"))
    text, units = _extract_units(text)
    if count(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))):
        text = pc.replace_substring_regex(text, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")
    return text, units if usual_units is None else pc.coalesce(usual_units, units)


def _extract_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    if not count(has_more := pc.match_substring_regex(text, rf"[^-+()\d.,{_SPACES}]")):
        return text, pa.nulls(len(text), pa.string())
    sign, before, digits, after, end = pc.extract_regex(keep(text, has_more), _WITH_UNIT).flatten()
    bare = pc.coalesce(pc.binary_join_element_wise(sign, digits, end, ""), text)
    return bare, pc.binary_join_element_wise(before, after, "")


@lru_cache
def unit_around(before: str, after: str) -> str | None:
    """The unit that these make on the two sides of a number, if they make one."""
    bare, units = _extract_units(pa.array([f"{before}1{after}"]))
    return units[0].as_py() if bare[0].as_py() == "1" else None


def _cut_first_unit(text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """Cut the first cell's unit from all that are written like it, several times as fast as `_WITH_UNIT`."""
    around = _AROUND_DIGITS.fullmatch(pc.first(text).as_py() or "")
    if not around or not (unit := unit_around(*around.groups())):
        return text, None
    before, after = around.groups()
    inner = pc.utf8_slice_codeunits(text, len(before), -len(after) or None)
    is_alike = pc.and_(pc.starts_with(text, before), pc.ends_with(text, after))
    is_alike = pc.and_(is_alike, pc.match_substring_regex(inner, r"^-?\d(?:[\d.,]*\d)?$"))
    return pc.if_else(is_alike, inner, text), pc.if_else(is_alike, unit, None)


def is_number(text: pa.Array) -> pa.Array:
    """Which cells are numbers, once `split_units` has been through them."""
    return pc.match_substring_regex(text, "|".join(_NUMBER.values()))


def decimal_marks(text: pa.Array) -> set[str]:
    """The decimal marks that these cells prove, as 0.5 and 1.234,5 do and 1.234 does not."""
    text = split_units(text)[0]
    point, comma = (pc.match_substring_regex(text, pattern) for pattern in _NUMBER.values())
    proofs = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    return {mark for mark, proof in proofs.items() if count(proof)}
