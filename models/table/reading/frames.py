"""Turns a format's chunks of raw cells into data frames with clean names and numbered rows."""

import csv
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import CellError, fold, to_arrow
from flowgauge.models.table.reading.numbers import read_numbers
from flowgauge.models.table.reading.text import notify

_TOTAL_WORDS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale")


class NoRowsError(InputError):
    """The table is sound, but has no rows."""


def to_frames(read_chunks: Callable[[], Iterable[pa.Table]], name: str) -> Iterator[pd.DataFrame]:
    """The index is each row's position in the table. Columns without names are labelled 0, 1, 2 and so on."""
    rows = 0
    try:
        chunks: Iterable[Any] = chain(filter(len, read_chunks()), [None])
        for chunk, following in pairwise(chunks):
            may_be_totals = following is None and rows + len(chunk) > 2 and _is_called_total(chunk)
            if may_be_totals and _adds_up(chunk[-1:], read_chunks() if rows else [chunk]):
                notify(f"{name} ends with a row of totals, which is skipped.")
                if not len(chunk := chunk[:-1]):
                    break
            names = [unicodedata.normalize("NFC", label.strip()) for label in chunk.column_names]
            columns = map(pd.arrays.ArrowExtensionArray, chunk.columns)
            frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
            if names != list(map(str, frame.columns)):
                frame.columns = [label or f"Unnamed: {at}" for at, label in enumerate(names)]  # as in pandas
            frame.index = pd.RangeIndex(rows, rows := rows + len(frame))
            frame.attrs["separator"] = (chunk.schema.metadata or {}).get(b"separator", b"").decode()
            yield frame
    except UnicodeError as error:
        raise InputError(f"{name} is not text in one encoding; save it as UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{name} cannot be read as CSV: {error}.") from error
    if not rows:
        raise NoRowsError(f"{name} has no data rows.")


def _is_called_total(chunk: pa.Table) -> bool:
    return fold(chunk.column(0)[-1]).rstrip(":") in _TOTAL_WORDS


def _adds_up(last_row: pa.Table, whole: Iterable[pa.Table]) -> bool:
    """Whether the last row holds, in some column, the sum of the rows above it."""
    sums = map(sum, zip_longest(*map(_sums, whole), fillvalue=0))
    pairs = zip(_sums(last_row), sums, strict=True)
    return any(last and math.isclose(total - last, last, rel_tol=1e-4) for last, total in pairs)


def _sums(chunk: pa.Table) -> list[float]:
    sums = [math.nan] * chunk.num_columns
    for position, cells in enumerate(chunk.columns):
        with suppress(CellError):
            sums[position] = np.nansum(read_numbers(to_arrow(cells)))
    return sums
