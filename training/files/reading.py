"""Reads a table file whole, for training, or in batches, for scoring."""

import io
import lzma
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import to_arrow
from flowgauge.models.table.reading.delimited import filled_rows, read_delimited
from flowgauge.models.table.reading.frames import to_frames
from flowgauge.models.table.reading.text import Source, notify
from flowgauge.training.files.json_rows import read_json
from flowgauge.training.files.typed_formats import FORMATS, parquet_files, read_parquet

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
_NOT_UNPACKED = (EOFError, zlib.error, lzma.LZMAError, BadZipFile)
DAMAGE = (OSError, ValueError, pa.ArrowException, CalamineError, *_NOT_UNPACKED)


def read_table(path: Path) -> pd.DataFrame:
    """The whole file, less a delimited file's empty rows. The index is as `read_batches` gives it."""
    frame = pd.concat(read_batches(path))
    if frame.attrs["separator"] and frame.shape[1] > 1:
        filled = filled_rows(to_arrow(cells) for _, cells in frame.items())
        if not filled.all():
            notify(f"{path} has empty rows between its data rows; they are skipped.")
            return frame[filled]
    return frame


def read_batches(path: Path, wanted: Collection[str] = ()) -> Iterator[pd.DataFrame]:
    """The file in order, with its cells as they are written, indexed by position in the file.

    A key may first appear far down a JSON file; if it is among `wanted`, all batches get its column.
    """
    try:
        yield from to_frames(lambda: _chunks(path, wanted), str(path))
    except InputError:
        raise
    except DAMAGE as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as a {path.suffix or 'table'} file: {cause}.") from error


def _chunks(path: Path, wanted: Collection[str]) -> Iterator[pa.Table]:
    if path.is_dir():
        return chain.from_iterable(map(read_parquet, parquet_files(path)))
    if not path.is_file():
        problem = "is a pipe or device; name a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    if (suffix := path.suffix.lower()) in FORMATS:
        return FORMATS[suffix](path)
    inner = _only_member(path) if suffix == ".zip" else path.stem if suffix in _CODECS else path.name
    if (suffix := Path(inner).suffix.lower()) in FORMATS:
        raise InputError(f"{path} holds {inner}; unpack it first.")
    source = Source(str(path), partial(open_bytes, path))
    return read_json(source, wanted) if suffix in (".json", ".jsonl", ".ndjson") else read_delimited(source)


def open_bytes(path: Path) -> IO[bytes]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive:
            return archive.open(_only_member(path))
    if suffix == ".xz":  # the one that Arrow lacks
        return lzma.open(path)
    if suffix in _CODECS:
        return io.BufferedReader(pa.CompressedInputStream(path.open("rb"), _CODECS[suffix]))
    return path.open("rb")


def _only_member(path: Path) -> str:
    with ZipFile(path) as archive:
        names = [file.filename for file in archive.infolist() if not file.is_dir()]
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files; unpack it and name the table.")
    return names[0]
