"""Reading tables as training and scoring do, without fitting a flow."""

from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.table.schema import TableSchema
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.table.column_types import interpret
from flowgauge.training.table.formats import FORMATS


def outline(data, **options):
    return interpret(TrainingData(data).frame, Options(**options))


def learn(data, **options):
    """The schema, as a saved model would give it back, and the training rows."""
    table = outline(data, **options)
    return TableSchema.from_manifest(table.schema.to_manifest()), table.rows


def scored(schema, path: Path):
    return np.concatenate([rows for _, rows in FORMATS.read_batches(schema, path)])


def as_values(schema, rows):
    """The model's rows with their categories' names, and dates as dates."""
    columns = {}
    for column, values in zip(schema.columns, rows.T, strict=True):
        if column.kind == "category":
            values = [None if np.isnan(code) else column.categories[int(code)] for code in values]
        elif column.kind == "date":
            values = np.round(values * 86_400).astype("datetime64[s]")
        columns[column.name] = values.astype(bool) if column.kind == "boolean" else values
    return pd.DataFrame(columns)
