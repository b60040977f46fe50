"""Texts in the offline jobs."""

from pathlib import Path

import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.model import Model
from flowgauge.models.text.records import RecordSchema
from flowgauge.models.text.schema import TextSchema
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Batches, Pipeline
from flowgauge.training.split import Split
from flowgauge.training.table.pipeline import read_table_batches
from flowgauge.training.table.selection.examples import choose_split
from flowgauge.training.text.audit import audit_texts
from flowgauge.training.text.examples import Texts, holds_texts, open_texts
from flowgauge.training.text.files import LINES, LINES_AT_ONCE, has_header, holds_lines_of_text, read_texts
from flowgauge.training.text.records import train_records
from flowgauge.training.text.train import split_texts, train_texts


def split(texts: Texts, options: Options) -> Split:
    return split_texts(texts, options) if texts.table is None else choose_split(texts.table, options)


def train(texts: Texts, split: Split, options: Options) -> Model:
    is_one_text = texts.table is None and len(texts.names) == 1
    return (train_texts if is_one_text else train_records)(texts, split, options)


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


PIPELINE = Pipeline(
    recognises=holds_texts,
    open=open_texts,
    split=split,
    train=train,
    report_values=lambda model: {"own_section": "text.html", "facts": model.schema.facts(model.manifest)},
    audit=audit_texts,
    read_batches=read_batches,
)
