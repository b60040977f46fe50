"""Texts in the offline jobs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.model import Model
from flowgauge.models.text.records import RecordSchema
from flowgauge.models.text.schema import TextSchema
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.split import Split
from flowgauge.training.table import pipeline as tables
from flowgauge.training.table.selection.examples import choose_split
from flowgauge.training.text.examples import Texts, holds_texts, open_texts
from flowgauge.training.text.files import LINES, LINES_AT_ONCE, has_header, holds_lines_of_text, read_texts
from flowgauge.training.text.records import train_records
from flowgauge.training.text.train import split_texts, train_texts


class TextPipeline(Pipeline[Texts, TextSchema]):
    def recognises(self, data: Any, options: Options) -> bool:
        return holds_texts(data, options)

    def open(self, data: Any, options: Options) -> Texts:
        return open_texts(data, options)

    def split(self, examples: Texts, options: Options) -> Split:
        return (
            split_texts(examples, options)
            if examples.table is None
            else choose_split(examples.table, options)
        )

    def train(self, examples: Texts, split: Split, options: Options) -> Model:
        is_one_text = examples.table is None and len(examples.columns) == 1
        return (train_texts if is_one_text else train_records)(examples, split, options)

    def read_batches(self, schema: TextSchema, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        if schema.names and holds_lines_of_text(data) and not has_header(data, schema.names):
            raise InputError(f"{data} holds texts alone, but this model needs {', '.join(schema.names[:10])}")
        if isinstance(schema, RecordSchema) and schema.table is not None:
            for frame, cells in tables.PIPELINE.read_batches(schema.table, data):
                for part in _slices(frame):
                    yield frame.iloc[part], schema.beside(cells[part], frame.iloc[part])
        else:
            for frame in read_texts(data, schema.names or [schema.column or LINES]):
                for part in _slices(frame):
                    yield frame.iloc[part], schema.from_frame(frame.iloc[part])

    def report_values(self, model: Model) -> dict[str, Any]:
        return {"own_section": "text.html", "text_facts": model.schema.facts(model.manifest)}


def _slices(frame: pd.DataFrame) -> list[slice]:
    """A row of tokens takes a kilobyte or more, however short the text."""
    return [slice(start, start + LINES_AT_ONCE) for start in range(0, len(frame), LINES_AT_ONCE)]


PIPELINE = TextPipeline()
