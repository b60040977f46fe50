"""CSV and its relatives, as chunks of text cells.

Arrow parses each block of lines that holds one row a line. Any other block goes to the csv module, which
is slower but strict about quotes and knows the line it is on.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from flowgauge.models.errors import InputError
from flowgauge.models.table.reading.cells import count
from flowgauge.models.table.reading.layout import HEAD_ROWS, find_layout, without_empty_rows
from flowgauge.models.table.reading.numbers import is_number
from flowgauge.models.table.reading.text import open_text
from flowgauge.models.table.reading.writing import unescape_formulas

BLOCK_CHARS = 8 << 20
_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, as commas are also decimal marks


def read_delimited(path: Path, keep_gaps: bool = False) -> Iterator[pa.Table]:
    """With `keep_gaps`, a line of bare separators between data rows is a row of missing values."""
    return without_empty_rows(_chunks(path), path, keep_gaps)


def _chunks(path: Path) -> Iterator[pa.Table]:
    with open_text(path) as stream:
        head = list(islice(stream, HEAD_ROWS))
        separator = _find_separator(head)
        rows, line_ends = _head_rows(head, separator)
        if not any(map(any, rows)):
            return
        layout = find_layout(rows, has_header=_has_quoted_header(head))
        lines_read = line_ends[layout.first_data_row]
        schema = pa.schema([(name, pa.string()) for name in layout.names.values()], {"separator": separator})
        block_chars = BLOCK_CHARS * min(1 + layout.width // 400, 4)  # wide files pay per column and block

        lines = head[lines_read:] + stream.readlines(block_chars)
        while lines:
            columns, consumed = _parse_fast(lines, separator, layout.width), len(lines)
            if columns is None:
                columns, consumed = _parse_strictly(lines, stream, separator, layout.width, path, lines_read)
            yield pa.table([unescape_formulas(columns[at]) for at in layout.names], schema=schema)
            lines_read += consumed
            lines = stream.readlines(block_chars)


def _has_quoted_header(head: list[str]) -> bool:
    """Whether the first line is like "0","1" in a file that does not otherwise quote its numbers."""
    body = "".join(head[1:]).strip()
    if not body or not re.fullmatch(r'"\d+"(,"\d+")*\s*', head[0]):
        return False
    return not re.search(r'"-?\d', body) or bool(re.search(r"\d", re.sub(r'"[^"]*"', "", body)))


def _head_rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and how many lines come before each."""
    reader = csv.reader(_trimmed(lines, separator), delimiter=separator, skipinitialspace=True)
    rows, line_ends = [], [0]
    for row in reader:
        rows.append([cell.strip() for cell in row])
        line_ends.append(reader.line_num)
    return rows, line_ends


def _trimmed(lines: list[str], separator: str) -> list[str]:
    return [line.strip() + "\n" for line in lines] if separator == " " else lines


def _find_separator(head: list[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""

    def agreeing_rows(separator: str) -> int:
        widths = [len(row) for row in _head_rows(head, separator)[0] if any(row)]
        split = Counter(width for width in widths if width > 1)
        return max(split.values(), default=0) if 4 * split.total() >= len(widths) else 0

    votes = {separator: agreeing_rows(separator) for separator in _SEPARATORS}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    last_cells = pa.array(" ".join(head[len(head) // 2 :]).split(), pa.string())
    is_numpy_text = agreeing_rows(" ") >= len(head) / 2 and count(is_number(last_cells)) == len(last_cells)
    return " " if is_numpy_text else ","


def _parse_fast(lines: list[str], separator: str, width: int) -> list[pa.Array] | None:
    if width > 1:
        lines = [line for line in lines if line[0] not in " \r\n" or line.strip(" \r\n")]
    block = "".join(lines)
    is_padded = " " in block and f"{separator} " in block
    if not block or "```" in lines[-1] or lines[-1].count('"') % 2:
        return None
    if is_padded and (separator == " " or ' "' in block):
        return None
    names = [str(position) for position in range(width)]
    content = block.encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    columns = [cells.chunk(0) for cells in table.columns]
    return [pc.ascii_ltrim(cells, " ") for cells in columns] if is_padded else columns


def _parse_strictly(
    lines: list[str], rest: io.TextIOWrapper, separator: str, width: int, path: Path, lines_before: int
) -> tuple[list[pa.Array], int]:
    """The block's columns and the lines consumed, which run on into `rest` if a quoted cell does."""
    source = chain(_trimmed(lines, separator), rest)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str] | list[None]] = []
    while reader.line_num < len(lines):
        line = lines_before + reader.line_num + 1
        try:
            row = next(reader)
        except csv.Error as error:
            raise InputError(
                f"Line {line} of {path} has a quote that is not closed at the end of its cell ({error})."
            ) from error
        if len(row) == width:
            rows.append(row)
        elif "".join(row).strip() not in ("", "```", "\x1a"):
            raise InputError(
                f"Line {line} of {path} has {len(row)} cell(s) where the table has {width}; "
                f"complete or remove the line, and put quotes around cells that contain {separator!r}."
            )
        elif width == 1:
            rows.append([None])
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [pa.array(cells, pa.string()) for cells in columns], reader.line_num
