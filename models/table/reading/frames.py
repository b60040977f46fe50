"""Turns a format's chunks of raw cells into data frames with clean names and numbered rows."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator

import pandas as pd
import pyarrow as pa

from flowgauge.models.errors import InputError


class NoRowsError(InputError):
    """The table is sound, but has no rows."""


def to_frames(chunks: Iterable[pa.Table], name: str) -> Iterator[pd.DataFrame]:
    """The index is each row's position in the table. Columns without names are labelled 0, 1, 2 and so on."""
    rows = 0
    try:
        for chunk in filter(len, chunks):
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
