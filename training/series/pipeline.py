"""Time series in the offline jobs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.model import Model
from flowgauge.models.series.reader import with_index
from flowgauge.models.series.schema import SeriesSchema
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.series.events import EventFinder
from flowgauge.training.series.examples import Examples, read_examples, split_in_stretches
from flowgauge.training.series.report import report_section
from flowgauge.training.series.streaming import read_windows
from flowgauge.training.series.train import train_series
from flowgauge.training.split import Split
from flowgauge.training.table.pipeline import PIPELINE as TABLES


class SeriesPipeline(Pipeline[Examples, SeriesSchema]):
    def recognises(self, data: Any, options: Options) -> bool:
        return options.time is not None

    def open(self, data: Any, options: Options) -> Examples:
        if options.time is None:
            raise InputError("a time series needs --time COL, the column that puts its rows in order")
        if options.group is not None or options.segment is not None:
            raise InputError(
                "--group and --segment are for tables; with --time, name the machine with --series"
            )
        if options.contamination:
            raise InputError("--contamination is for tables; with --time, mark known anomalies with --label")
        indexing = [name for name in (options.time, options.series) if name is not None]
        return read_examples(TABLES.read(with_index(data, indexing), options), options)

    def split(self, examples: Examples, options: Options) -> Split:
        return split_in_stretches(examples, options)

    def train(self, examples: Examples, split: Split, options: Options) -> Model:
        return train_series(examples, split, options)

    def read_batches(self, schema: SeriesSchema, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        return read_windows(schema, data)

    def read_batches_after(
        self, schema: SeriesSchema, history: Path, data: Path
    ) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        return read_windows(schema, data, history)

    def events(self, model: Model) -> EventFinder:
        return EventFinder(model)

    def report_values(self, model: Model) -> dict[str, Any]:
        return report_section(model)


PIPELINE = SeriesPipeline()
