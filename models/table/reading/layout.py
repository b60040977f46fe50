"""Finds the table in a sheet or a delimited file: below its titles, and with or without a header.

The sniffers of DuckDB and CleverCSV both take some rows of numbers for a header, and some headers for data.
"""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import DASHES, filled_text
from flowgauge.models.table.reading.numbers import LETTERS, is_number, split_units
from flowgauge.models.table.reading.times import CLOCK, is_date

HEAD_ROWS = 200
REMEMBERED_CHARS = 50_000  # of a first row
_PREAMBLES = ("#", "sep=", "```")


class Layout(NamedTuple):
    first_data_row: int
    width: int
    names: dict[int, str]  # by position; "0", "1", ... where the file has no header


def find_layout(head: list[list[str]], has_header: bool = False) -> Layout:
    """The layout, from the first rows as stripped text. At least one of them must hold something."""
    start = _skip_titles(head)
    first, below = head[start], _below(head, start)
    used = [column for column, cells in enumerate(zip(first, *below, strict=True)) if any(cells)]
    is_short = len("|".join(first)) <= REMEMBERED_CHARS
    if has_header or (is_short and _are_words(tuple(first))) or _is_header(first, below):
        _refuse_dashes_for_units(below)
        return Layout(start + 1, len(first), {column: first[column] for column in used})
    # Without names only position tells columns apart, so an empty one in the middle keeps its place.
    return Layout(start, len(first), {column: str(column) for column in range(used[-1] + 1)})


def _below(head: list[list[str]], index: int) -> list[list[str]]:
    return [row for row in head[index + 1 :] if len(row) == len(head[index]) and any(row)]


def _refuse_dashes_for_units(rows: list[list[str]]) -> None:
    """A row of units has dashes for columns with none. Only further dashes would show that they are gaps."""
    if len(rows) > 1 and set(rows[0]) <= {"", *DASHES} and all(map(DASHES.isdisjoint, rows[1:])):
        raise InputError(
            "the row under the header holds only dashes, which could be units or gaps; "
            "remove the row, or write NA for a gap"
        )


def _skip_titles(head: list[list[str]]) -> int:
    """The index of the table's first row. Rows are skipped only when a header plainly follows them."""
    filled = [index for index, row in enumerate(head) if any(row)]
    body = [head[index] for index in filled[len(filled) // 2 :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    most_cells = max(sum(map(bool, row)) for row in body)
    for index in filled:
        row = head[index]
        cells = sum(map(bool, row))
        is_short = cells < most_cells and (cells <= 2 or len(row) != width or cells <= most_cells // 2)
        is_comment = row[0].startswith("#") and len(row) != width
        if not (is_short or is_comment or row[0].startswith(_PREAMBLES[1:])):
            break
    if index == filled[0] or _compare(head[filled[0]], [])[0][0]:  # a title starts with a word
        return filled[0]
    _, is_word, holds_values = _compare(row, _below(head, index))
    set_apart = not any(head[index - 1]) or head[index - 1][0].startswith(_PREAMBLES)
    return index if set_apart or (holds_values.any() and is_word[holds_values].all()) else filled[0]


def _compare(first: list[str], below: list[list[str]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By column: whether the first row holds a number or a time, or a word, and whether most others do."""
    text = filled_text(
        pa.array([cell for row in (first, *below[: min(50, 5 + 10_000 // len(first))]) for cell in row])
    )
    bare, units = split_units(text)
    is_amount = pc.and_not(is_number(bare), pc.match_substring_regex(units.fill_null(""), f"[{LETTERS}]"))
    fits = pc.or_(pc.or_(is_amount, is_date(text)), pc.match_substring_regex(text, CLOCK)).fill_null(False)
    is_value, present = (np.array(mask).reshape(-1, len(first)) for mask in (fits, text.is_valid()))
    return is_value[0], present[0] & ~is_value[0], 2 * is_value[1:].sum(axis=0) > present[1:].sum(axis=0)


@lru_cache(maxsize=8)  # requests bring the same header again and again
def _are_words(first: tuple[str, ...]) -> bool:
    is_value, is_word, _ = _compare(list(first), [])
    return bool(is_word.any() and not is_value.any())


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    is_value, is_word, holds_values = _compare(first, below)
    if not is_value.any():
        return bool(is_word.any()) or not holds_values.any()
    values = [cell for cell, fits in zip(first, is_value, strict=True) if fits]
    if named := (is_word & holds_values).sum():
        # One word among numbers is a bad cell in the first row, unless they count up, as in "id,1,2,3".
        counts_up = all(map(str.isdecimal, values)) and set(np.diff(list(map(float, values)))) == {1}
        return named >= len(values) or counts_up or _are_labels(values)
    if values == [str(position) for position in range(len(values))] and first[-1] == values[-1]:
        # pandas heads an array with 0,1,2. Among few columns of whole numbers, that may as well be data.
        fractions = ["." in cell for row in below for cell in row[-len(values) :] if cell]
        if len(values) >= 10 or (any(fractions) and (len(values) > 2 or all(fractions))):
            return True
    comes_again = any(row[column] == first[column] for column in np.flatnonzero(is_word) for row in below)
    return bool(is_word.any()) and not comes_again and _are_labels(values)


def _are_labels(cells: list[str]) -> bool:
    """Whether values beside a word are names, like the years in "country,2023,2024" or wavelengths."""
    try:
        numbers = np.array(cells, dtype=float)
    except ValueError:
        labels = pa.array(cells)
        are_times = pc.or_(is_date(labels), pc.match_substring_regex(labels, CLOCK))
        return len(cells) > 2 and pc.all(are_times).as_py()
    in_order = (np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all()
    return bool(in_order and (len(numbers) >= 8 or np.isin(numbers, range(1900, 2101)).all()))
