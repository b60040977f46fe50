"""CSV and its relatives, as chunks of text cells.

Arrow parses each block of lines that holds one row a line. Any other block goes to the csv module, which
is slower but strict about quotes and knows the line it is on.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import count
from flowgauge.models.table.reading.layout import HEAD_ROWS, find_layout
from flowgauge.models.table.reading.numbers import is_number
from flowgauge.models.table.reading.text import Source, open_text

BLOCK_CHARS = 4 << 20  # the quickest of 2, 4 and 8 MB on 50 columns of numbers
# Text that a spreadsheet would run. It is written behind an apostrophe, and so is text that looks escaped.
FORMULA = r"'*\s*[=+\-@]|'*[\t\r]"
_SNIFFED_CHARS = 10_000  # CleverCSV takes about 1.5 ms for 1,000


def read_delimited(source: Source) -> Iterator[pa.Table]:
    """A line of bare separators is a row of gaps, unless only such lines follow it."""
    held_back: list[pa.Table] = []
    for chunk in _read_blocks(source):
        filled = filled_rows(chunk.columns) if chunk.num_columns > 1 else chunk.column(0).is_valid()
        if end := np.flatnonzero(filled).max(initial=-1) + 1:
            yield from (*held_back, chunk[:end])
            held_back = []
        if end < len(chunk):
            held_back.append(chunk[end:])


def filled_rows(columns: Iterable[pa.ChunkedArray]) -> np.ndarray:
    """Which rows have anything written in them."""
    filled: np.ndarray | np.bool = np.False_
    for cells in columns:
        filled = filled | np.array(pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False))
        if filled.all():
            break
    return np.asarray(filled)


def _read_blocks(source: Source) -> Iterator[pa.Table]:
    with open_text(source) as stream:
        head = list(islice(stream, HEAD_ROWS))
        separator = _find_separator(head)
        reader = csv.reader(_trimmed(head, separator), delimiter=separator, skipinitialspace=True)
        rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
        if not any(any(row) for row, _ in rows):
            return
        layout = find_layout([row for row, _ in rows], has_header=_has_quoted_header(head))
        line = rows[layout.first_data_row - 1][1] if layout.first_data_row else 0  # the last one read
        names = _unescape(pa.array(layout.names.values(), pa.string())).to_pylist()
        block_chars = BLOCK_CHARS * min(1 + layout.width // 200, 8)  # wide files pay per column and block

        block = "".join(head[line:])
        while block := block + stream.read(block_chars):
            block += stream.readline()
            consumed = block.count("\n") or block.count("\r")
            if (columns := _parse_fast(block, separator, layout.width)) is None:
                columns, consumed = _parse_strictly(block, stream, separator, layout.width, source, line)
            line, block = line + consumed, ""
            yield pa.table([columns[at] for at in layout.names], names, metadata={"separator": separator})


def _find_separator(head: list[str]) -> str:
    lines = [line for line in head if line.strip() and not line.startswith(("#", "```"))]
    unquoted = re.sub(r'"[^"]*"', "x", "".join(lines)).splitlines() or [""]
    # The candidates are the marks that come equally often in the most lines.
    counts = {mark: Counter(line.count(mark) for line in unquoted if mark in line) for mark in "\t;|,"}
    votes = {
        mark: max(times.values()) for mark, times in counts.items() if 4 * times.total() >= len(unquoted)
    }
    common = [mark for mark in votes if votes[mark] == max(votes.values())]
    if len(common) > 1:
        from clevercsv import Detector  # slow to import

        sample = "".join(lines[: max(2, _SNIFFED_CHARS // len(lines[-1]))])[: 10 * _SNIFFED_CHARS]
        return getattr(Detector().detect(sample, delimiters=common), "delimiter", "") or common[0]
    if common:
        return common[0]
    # Spaces also occur within cells, so they separate only an even grid that has a column of numbers.
    grid = [line.split() for line in unquoted]
    is_even = len(set(map(len, grid))) == 1 and len(grid[0]) > 1
    columns = zip(*grid[len(grid) // 2 :], strict=True) if is_even else []
    return " " if any(2 * count(is_number(pa.array(cells))) > len(cells) for cells in columns) else ","


def _has_quoted_header(head: list[str]) -> bool:
    """Whether the first line is like "0","1" in a file that does not otherwise quote its numbers."""
    body = "".join(head[1:]).strip()
    if not body or not re.fullmatch(r'"\d+"(,"\d+")*\s*', head[0]):
        return False
    return not re.search(r'"-?\d', body) or bool(re.search(r"\d", re.sub(r'"[^"]*"', "", body)))


def _trimmed(lines: list[str], separator: str) -> list[str]:
    return [line.strip() + "\n" for line in lines] if separator == " " else lines


def _unescape(text: pa.Array) -> pa.Array:
    is_escaped = count(pc.starts_with(text, "'"))
    return pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1") if is_escaped else text


def _parse_fast(block: str, separator: str, width: int) -> list[pa.Array] | None:
    is_padded = " " in block and f"{separator} " in block
    if is_padded and (separator == " " or ' "' in block):
        return None
    names, content = [str(position) for position in range(width)], block.encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=width > 1,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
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
    if '"' in block:  # Arrow lets a stray quote swallow the lines below it
        lines = [line for line in content.splitlines() if width == 1 or line.strip(b" ")]
        if len(lines) != len(table) or lines[-1].count(b'"') % 2:
            return None
    columns = [pc.ascii_ltrim(cells, " ") for cells in table.columns] if is_padded else table.columns
    return list(map(_unescape, columns)) if "'" in block else columns


def _parse_strictly(
    block: str, rest: io.TextIOWrapper, separator: str, width: int, source: Source, lines_before: int
) -> tuple[list[pa.Array], int]:
    """The block's columns and the lines consumed, which run on into `rest` if a quoted cell does."""
    lines = io.StringIO(block, newline="").readlines()
    reader = csv.reader(
        chain(_trimmed(lines, separator), rest), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows: list[Sequence[str | None]] = []
    while reader.line_num < len(lines):
        line = f"Line {lines_before + reader.line_num + 1} of {source.name}"
        try:
            row = next(reader)
        except csv.Error as error:
            problem = "has a quote that is not closed at the end of its cell"
            raise InputError(f"{line} {problem} ({error}).") from None
        if len(row) == width or (width == 1 and not row):
            rows.append(row or [None])
        elif "".join(row).strip() not in ("", "```", "\x1a"):
            raise InputError(
                f"{line} has {len(row)} cell(s) where the table has {width}; "
                f"complete or remove the line, and put quotes around cells that contain {separator!r}."
            )
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [_unescape(pa.array(cells, pa.string())) for cells in columns], reader.line_num
