"""Finds the texts in whatever a caller holds. The client uses it too, so it must not import torch."""

import math
import re
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import fold, spell, to_arrow
from flowgauge.models.table.containers import Frame, columns_of, labels_of
from flowgauge.models.table.names import find_names

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|(?<!\S)[^\w\s]?[^\W\d_][^\s{UNSPACED}]*")
TEXTS_TO_JUDGE = 200


def usual_word_count(texts: Sequence[str]) -> float:
    """The median, over texts spread evenly through the list."""
    spread = texts[:: max(1, len(texts) // TEXTS_TO_JUDGE)]
    return float(np.median([len(_WORD.findall(text[:200])) for text in spread])) if len(texts) else 0.0


def text_of(cell: Any) -> str:
    """A gap is an empty text."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell is pd.NA or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if not isinstance(cell, bytes):
        raise InputError(f"{reprlib.repr(cell)} is not a string")
    try:
        return cell.decode()
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text") from None


def texts_of_column(cells: Any) -> list[str]:
    """A spreadsheet types each cell, so here a number is a text too."""
    values = to_arrow(cells).to_pylist()
    return [text_of(value) if isinstance(value, str | bytes | None) else spell(value) for value in values]


def texts_of_list(inputs: Iterable[Any], column: str | None, rows_before: int = 0) -> list[str]:
    """Each row is a string, or a record or a list that holds one."""
    texts = []
    for at, row in enumerate(inputs, rows_before):
        try:
            if isinstance(row, dict):
                row = list(row.values())[_position(list(row), column)]
            elif isinstance(row, list | tuple | np.ndarray) and len(row) == 1:
                row = row[0]
            texts.append(text_of(row))
        except InputError as error:
            raise InputError(f"text {at + 1} (inputs[{at}]): {error}") from None
    return texts


def texts_of(data: Any, column: str | None) -> list[str]:
    """From a table, whose `column` holds them, or from any sequence."""
    if isinstance(data, Frame):
        return texts_of_column(columns_of(data)[_position(labels_of(data), column)])
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return texts_of_column(data)
    if isinstance(data, dict | str | bytes) or not isinstance(data, Iterable):
        raise InputError(f"texts come as a list of strings or as a table, not as a {type(data).__name__}")
    return texts_of_list(data, column)


def _position(labels: list[Any], column: str | None) -> int:
    if len(labels) == 1:
        return 0
    if column is None and "text" not in map(fold, labels):
        raise InputError("this model takes one text a row; send that column alone, or name it 'text'")
    return find_names([column or "text"], labels)[0]
