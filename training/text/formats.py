"""Texts in files."""

from pathlib import Path

import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.text.records import RecordSchema
from flowgauge.models.text.schema import TextSchema
from flowgauge.training.offline.formats import Batches, Formats
from flowgauge.training.table.formats import read_table_batches
from flowgauge.training.text.files import LINES, LINES_AT_ONCE, has_header, holds_lines_of_text, read_texts


def read_batches(schema: TextSchema, data: Path) -> Batches:
    if schema.names and holds_lines_of_text(data) and not has_header(data, schema.names):
        raise InputError(f"{data} holds texts alone, but this model needs {', '.join(schema.names[:10])}")
    if isinstance(schema, RecordSchema) and schema.table is not None:
        for frame, cells in read_table_batches(schema.table, data):
            for part in _slices(frame):
                yield frame.iloc[part], schema.beside(cells[part], frame.iloc[part])
    else:
        for frame in read_texts(data, schema.names or [schema.column or LINES]):
            for part in _slices(frame):
                yield frame.iloc[part], schema.from_frame(frame.iloc[part])


def _slices(frame: pd.DataFrame) -> list[slice]:
    """A row of tokens takes a kilobyte or more, however short the text."""
    return [slice(start, start + LINES_AT_ONCE) for start in range(0, len(frame), LINES_AT_ONCE)]


FORMATS = Formats(read_batches=read_batches)
