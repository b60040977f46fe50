"""Writes CSV that is whole or absent, and whose text stays text in a spreadsheet."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import count, is_text, keep
from flowgauge.models.table.reading.delimited import FORMULA

_SIGNED_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_csv(path: Path, frames: Iterable[pd.DataFrame]) -> int:
    """Write the frames one after another under the first one's header, and return the number of rows."""
    rows, has_header = 0, False
    try:
        with _replacing(Path(path)) as stream:
            for frame in frames:
                if not has_header:
                    stream.write(_header(frame.columns))
                    has_header = True
                _write_rows(frame, stream)
                rows += len(frame)
    except BrokenPipeError:
        raise  # the reader, such as `head`, has what it wanted
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
    return rows


def escape_formulas(text: pa.Array) -> pa.Array:
    is_formula = pc.match_substring_regex(text, f"^(?:{FORMULA})")
    if not count(is_formula):
        return text
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _header(labels: pd.Index) -> bytes:
    names = escape_formulas(pa.array([str(label) for label in labels], pa.string())).to_pylist()
    # Quotes also tell a name such as 0 from a first row of numbers.
    cells = [name if name.isidentifier() else '"' + name.replace('"', '""') + '"' for name in names]
    return (",".join(cells) + "\n").encode()


def _write_rows(frame: pd.DataFrame, stream: BinaryIO) -> None:
    columns = [_column_cells(column) for _, column in frame.items()]
    table = pa.table(columns, names=[str(position) for position in range(len(columns))])
    # Arrow quotes all text or none. A lone column is always quoted, as its spaces could pass for separators.
    needs_quotes = len(columns) == 1 or any(
        is_text(cells) and count(pc.match_substring_regex(cells, r'[,;|"\t\r\n]')) for cells in columns
    )
    options = arrow_csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    start = 0
    if columns and all(cells.null_count for cells in columns):
        # A row with nothing written in it would be taken for a blank line.
        for empty_row in np.flatnonzero(np.all([cells.is_null() for cells in columns], axis=0)):
            arrow_csv.write_csv(table[start:empty_row], stream, options)
            stream.write(b",".join([b"NA"] * len(columns)) + b"\n")
            start = int(empty_row) + 1
    arrow_csv.write_csv(table[start:], stream, options)


def _column_cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "biuf":
        cells = pa.array(column)
        # The shortest spelling of a float32 would be read back as another float64.
        return cells.cast(pa.float64()) if column.dtype.kind == "f" else cells
    text = escape_formulas(pa.array(column.astype("string")).cast(pa.string()))
    return keep(text, pc.not_equal(text, ""))


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` only if the block ends without an error."""
    if path == Path("/dev/stdout"):
        sys.stdout.flush()
        with os.fdopen(os.dup(1), "wb") as stream:  # opening it anew would lose its place in a file
            yield stream
        return
    if path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file()):
        with path.open("ab") as stream:
            yield stream
        return
    target = path.resolve()  # through a link, not over it
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            if path.suffix.lower() == ".gz":
                with pa.CompressedOutputStream(stream, "gzip") as compressed:
                    yield compressed
            else:
                yield stream
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
