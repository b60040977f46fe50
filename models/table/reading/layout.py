"""Finds the table in a sheet or a delimited file: titles, the header, unused columns and empty rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.reading.cells import as_text, is_text, without_placeholders
from flowgauge.models.table.reading.dates import is_date
from flowgauge.models.table.reading.notices import notify
from flowgauge.models.table.reading.numbers import is_number

HEAD_ROWS = 200


@dataclass(frozen=True)
class Layout:
    first_data_row: int
    width: int
    names: dict[int, str]  # by position; "0", "1", ... where the file has no header


def find_layout(head: list[list[str]], has_header: bool = False) -> Layout:
    """The layout, from the first rows as stripped text. At least one of them must hold something."""
    filled = [index for index, row in enumerate(head) if any(row)]
    start = _skip_titles(head, filled)
    first = head[start]
    below = [row for row in head[start + 1 :] if len(row) == len(first) and any(row)]
    used = [column for column, cells in enumerate(zip(first, *below, strict=True)) if any(cells)]
    if has_header or _is_header(first, below):
        return Layout(start + 1, len(first), {column: first[column] for column in used})
    # Without names only position tells columns apart, so an empty one in the middle keeps its place.
    return Layout(start, len(first), {column: str(column) for column in range(used[-1] + 1)})


def _skip_titles(head: list[list[str]], filled: list[int]) -> int:
    """The index of the table's first row. Rows are skipped only when a header plainly follows them."""
    body = [head[index] for index in filled[len(filled) // 2 :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    most_cells = max(sum(map(bool, row)) for row in body)
    for index in filled:
        row = head[index]
        cells = sum(map(bool, row))
        is_short = cells < most_cells and (cells <= 2 or len(row) != width or cells <= most_cells // 2)
        is_comment = row[0].startswith("#") and len(row) != width
        if not (is_short or is_comment or row[0].startswith(("sep=", "```"))):
            break
    if index == filled[0]:
        return index
    below = [other for other in head[index + 1 :] if len(other) == len(row) and any(other)]
    is_value, holds_values = _values(row, below)
    set_apart = not any(head[index - 1]) or head[index - 1][0].startswith(("#", "sep=", "```"))
    has_gaps = any(holds and not cell for holds, cell in zip(holds_values, row, strict=True))
    names_values = holds_values.any() and not is_value.any() and not has_gaps
    title_is_data = _values(head[filled[0]], [])[0][0]
    return index if (set_apart or names_values) and not title_is_data else filled[0]


def _values(first: list[str], below: list[list[str]]) -> tuple[np.ndarray, np.ndarray]:
    """By column: whether the first row holds a number or a date, and whether most rows below do."""
    text = without_placeholders(as_text(pa.array([cell for row in (first, *below[:50]) for cell in row])))
    fits = pc.or_(is_number(text), is_date(text)).fill_null(False)
    is_value, present = (np.array(mask).reshape(-1, len(first)) for mask in (fits, text.is_valid()))
    return is_value[0], 2 * is_value[1:].sum(axis=0) > present[1:].sum(axis=0)


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    is_value, holds_values = _values(first, below)
    is_word = np.array(without_placeholders(as_text(pa.array(first))).is_valid()) & ~is_value
    if not is_value.any():
        return bool(is_word.any()) or not holds_values.any()
    numbers = [cell for cell, fits in zip(first, is_value, strict=True) if fits]
    if named := (is_word & holds_values).sum():
        # One word among numbers is a bad cell in the first row, unless they count up, as in "id,1,2,3".
        counts_up = all(map(str.isdecimal, numbers)) and set(np.diff(list(map(float, numbers)))) == {1}
        return named >= len(numbers) or counts_up or _are_labels(numbers)
    if numbers == [str(position) for position in range(len(numbers))] and first[-1] == numbers[-1]:
        # pandas heads an array with 0,1,2. Among few columns of whole numbers, that may as well be data.
        fractions = ["." in cell for row in below for cell in row[-len(numbers) :] if cell]
        enough = any(fractions) if len(numbers) > 2 else bool(fractions) and all(fractions)
        if enough or len(numbers) >= 10:
            return True
    if not is_word.any() or any(
        row[column] == first[column] for column in np.flatnonzero(is_word) for row in below
    ):
        return False
    return _are_labels(numbers)


def _are_labels(cells: list[str]) -> bool:
    """Whether numbers beside a word are names, like the years in "country,2023,2024" or wavelengths."""
    try:
        numbers = [float(cell) for cell in cells]
    except ValueError:
        return len(cells) > 2 and bool(pc.all(is_date(pa.array(cells))).as_py())
    steps = [after - before for before, after in pairwise(numbers)]
    are_years = all(number.is_integer() and 1900 <= number <= 2100 for number in numbers)
    in_order = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return in_order and (are_years or len(numbers) >= 8)


def without_empty_rows(chunks: Iterable[pa.Table], path: Path, keep_gaps: bool = False) -> Iterator[pa.Table]:
    """Drop the rows in which nothing is written.

    With `keep_gaps`, and always in a single column, those between data rows stay, as missing values.
    """
    held_back = 0  # empty rows since the last row with data
    for chunk in chunks:
        filled = _filled_rows(chunk)
        if not filled.any():
            held_back += len(chunk)
            continue
        end = int(np.flatnonzero(filled)[-1]) + 1
        keep_gaps = keep_gaps or chunk.num_columns == 1
        if held_back or not filled[:end].all():
            fate = "count as missing values" if keep_gaps else "are skipped"
            notify(f"{path} has empty rows between its data rows; they {fate}.")
        if keep_gaps and held_back:
            yield pa.table([pa.nulls(held_back, field.type) for field in chunk.schema], schema=chunk.schema)
        yield chunk[:end] if keep_gaps or filled[:end].all() else chunk.filter(filled)
        held_back = len(chunk) - end


def _filled_rows(chunk: pa.Table) -> np.ndarray:
    filled = np.zeros(len(chunk), bool)
    for cells in chunk.columns:
        if is_text(cells) and chunk.num_columns > 1:
            filled |= pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False).to_numpy()
        else:
            filled |= cells.is_valid().to_numpy()
        if filled.all():
            break
    return filled
