"""Reads a table file whole, for training, or in batches, for scoring."""

import csv
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from flowgauge.models.errors import InputError
from flowgauge.models.table.reading.cells import CellError, as_text
from flowgauge.models.table.reading.columns import Kind, convert, convert_plain
from flowgauge.models.table.reading.conventions import Conventions
from flowgauge.models.table.reading.delimited import read_delimited
from flowgauge.models.table.reading.json_rows import read_json
from flowgauge.models.table.reading.typed_formats import read_npy, read_parquet, read_workbook
from flowgauge.models.table.reading.writing import unescape_formulas

# Any other extension is read as delimited text.
FORMATS: dict[str, Callable[[Path], Iterator[pa.Table]]] = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".npy": read_npy,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
}
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, csv.Error, pa.ArrowException, BadZipFile, CalamineError)


class NoRowsError(InputError):
    """The file is a sound table, but has no rows."""


def read_table(path: Path, kinds: Mapping[str, Kind] | None = None) -> pd.DataFrame:
    """The whole file. `kinds` forces the named columns; the others are what their cells show them to be."""
    file = _TableFile(Path(path), kinds or {})
    # Plain numbers are converted as they arrive, so that the file's text is never all in memory.
    plain: dict[str, list[pa.Array]] = {}
    unread: dict[str, list[pa.Array]] = {}
    rows = 0
    for chunk in file.chunks():
        for name, cells in _columns(chunk):
            values = None if name in unread else convert_plain(cells, file.kind(name))
            if values is not None:
                plain.setdefault(name, []).append(values)
            else:
                unread.setdefault(name, []).append(cells)
        rows += len(chunk)
        names = chunk.column_names

    def is_whole(parts: list[pa.Array]) -> bool:
        return sum(map(len, parts)) == rows and len({part.type for part in parts}) == 1

    # A column that changed its nature part of the way down is judged again, from its text.
    if changed := [name for name in names if not is_whole(unread.get(name) or plain[name])]:
        unread.update({name: [] for name in changed})
        for chunk in file.chunks(known=names):
            for name in changed:
                unread[name].append(as_text(chunk[name].combine_chunks()))

    def values_of(name: str) -> pa.Array:
        if name in unread:
            return file.convert(pa.concat_arrays(unread.pop(name)), name, rows_before=0)
        return pa.concat_arrays(plain.pop(name))

    frame = _to_frame({name: _to_pandas(values_of(name)) for name in names})
    pa.default_memory_pool().release_unused()
    return frame


def read_batches(
    path: Path, kinds: Mapping[str, Kind], rows_per_batch: int = 65_536
) -> Iterator[pd.DataFrame]:
    """The file in order, at most `rows_per_batch` rows at a time, indexed by position in the file.

    Columns outside `kinds` are judged batch by batch, and left as text where that fails.
    """
    file = _TableFile(Path(path), kinds, scoring=True)
    rows = 0
    for chunk in file.chunks(known=file.names_in_json()):
        frame = _to_frame(
            {name: _to_pandas(file.convert(cells, name, rows)) for name, cells in _columns(chunk)}
        )
        frame.index = pd.RangeIndex(rows, rows + len(frame))
        for start in range(0, len(frame), rows_per_batch):
            yield frame.iloc[start : start + rows_per_batch]
        rows += len(frame)


def read_body(content: bytes, kinds: Mapping[str, Any], max_rows: int) -> pd.DataFrame:
    """A request's delimited text, read no further than just past `max_rows`."""
    frames = []
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "body.csv").write_bytes(content)
        try:
            for frame in read_batches(path, kinds):
                frames.append(frame)
                if frame.index[-1] >= max_rows:
                    break
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the body")) from None
    return pd.concat(frames)


class _TableFile:
    """A file's chunks under clean, distinct names, with every fault worded as an InputError."""

    def __init__(self, path: Path, kinds: Mapping[str, Kind], scoring: bool = False) -> None:
        self._path = path
        self._kinds = {_key(str(name)): kind for name, kind in kinds.items()}
        self._scoring = scoring
        # Scores are matched to rows by position, so a row with every value missing must get one too.
        delimited = partial(read_delimited, keep_gaps=scoring)
        self._read = FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix, delimited)
        self._conventions = Conventions(self.chunks)

    def kind(self, name: str) -> Kind | None:
        return self._kinds.get(_key(name))

    def chunks(self, known: Collection[str] = ()) -> Iterator[pa.Table]:
        """Each chunk has the `known` columns and those of the chunks before it, as JSON may omit keys."""
        path, names, has_rows = self._path, dict.fromkeys(known), False
        try:
            if not path.is_file():
                state = "is a folder" if path.is_dir() else "is a pipe or device" if path.exists() else ""
                raise InputError(f"{path} {state}; name a file." if state else f"{path} does not exist.")
            if not path.stat().st_size:
                raise InputError(f"{path} is empty.")
            for raw in self._read(path):
                if not len(raw):
                    continue
                has_rows, columns = True, self._named_columns(raw)
                names.update(dict.fromkeys(columns))
                filled = {name: columns[name] if name in columns else pa.nulls(len(raw)) for name in names}
                yield pa.table(filled, metadata=raw.schema.metadata)
        except InputError:
            raise
        except UnicodeError as error:
            raise InputError(f"{path} is not text in one encoding; save it as UTF-8.") from error
        except _DAMAGE as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(f"{path} cannot be read as a {path.suffix or 'CSV'} file: {cause}.") from error
        if not has_rows:
            raise NoRowsError(f"{path} has no data rows.")

    def names_in_json(self) -> list[str]:
        """Keys may first appear far down a JSON file, so read ahead until those in `kinds` are found."""
        names: list[str] = []
        for chunk in self.chunks() if self._read is read_json else ():
            names = chunk.column_names
            if self._kinds.keys() <= set(map(_key, names)):
                break
        return names

    def convert(self, cells: pa.Array, name: str, rows_before: int) -> pa.Array:
        try:
            return convert(cells, name, self.kind(name), self._conventions)
        except CellError as error:
            if not self._matters(name):
                return as_text(cells)
            value = error.value if len(error.value) <= 60 else error.value[:57] + "..."
            row = rows_before + error.index + 1
            raise InputError(
                f"Row {row}, column {name!r} of {self._path}: {value!r} {error.cause}."
            ) from None

    def _matters(self, name: str) -> bool:
        return not self._scoring or self.kind(name) is not None

    def _named_columns(self, raw: pa.Table) -> dict[str, pa.ChunkedArray]:
        columns: dict[str, pa.ChunkedArray] = {}
        written = unescape_formulas(pa.array(raw.column_names, pa.string())).to_pylist()
        for position, (name, cells) in enumerate(zip(written, raw.columns, strict=True)):
            name = unicodedata.normalize("NFC", name.strip()) or f"Unnamed: {position}"  # as pandas calls it
            if name in columns and self._matters(name):
                raise InputError(f"{self._path} has two columns named {name!r}; rename or remove one.")
            columns.setdefault(name, cells)
        return columns


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()


def _columns(chunk: pa.Table) -> Iterator[tuple[str, pa.Array]]:
    for name, cells in zip(chunk.column_names, chunk.columns, strict=True):
        yield name, cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def _to_pandas(values: pa.Array) -> np.ndarray | pd.Series:
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False, writable=True)
        is_whole = (np.abs(numbers) < 2**53).all() and (numbers == np.rint(numbers)).all()
        return numbers.astype(np.int64) if is_whole else numbers
    if pa.types.is_boolean(values.type) and values.null_count:
        return values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    return values.to_pandas()


def _to_frame(columns: dict[str, np.ndarray | pd.Series]) -> pd.DataFrame:
    frame = pd.DataFrame(columns, copy=False)
    if list(columns) == [str(position) for position in range(len(columns))]:
        frame.columns = pd.RangeIndex(len(columns))
    return frame
