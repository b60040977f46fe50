"""Turns a format's chunks of raw cells into data frames with clean names and numbered rows."""

import csv
import math
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress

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


def to_frames(chunks: Iterable[pa.Table], name: str) -> Iterator[pd.DataFrame]:
    """The index is each row's position in the table. Columns without names are labelled 0, 1, 2 and so on."""
    rows = 0
    try:
        for chunk in filter(len, chunks):
            if _ends_in_totals(chunk):
                notify(f"{name} ends with a row of totals, which is skipped.")
                chunk = chunk[:-1]
            names = [unicodedata.normalize("NFC", label.strip()) for label in chunk.column_names]
            frame = pd.DataFrame(
                dict(enumerate(map(pd.arrays.ArrowExtensionArray, chunk.columns))), copy=False
            )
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


def _ends_in_totals(chunk: pa.Table) -> bool:
    """Whether the last row is called a total, and holds the sum of some column."""
    if len(chunk) > 2 and chunk.columns and fold(chunk.column(0)[-1]).rstrip(":") in _TOTAL_WORDS:
        for cells in chunk.columns[1:]:
            with suppress(CellError):
                *numbers, last = read_numbers(to_arrow(cells))
                if last and math.isclose(np.nansum(numbers), last, rel_tol=1e-4):
                    return True
    return False
