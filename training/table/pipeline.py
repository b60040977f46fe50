"""Tables in the offline jobs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.model import Model
from flowgauge.models.table.containers import as_table
from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.models.table.row_reader import in_table
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.files import read_batches, read_table, write_csv
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.report.marginals import compare_columns, draw_samples
from flowgauge.training.split import Split
from flowgauge.training.table.selection.examples import Examples, choose_split, drop_copies, read_examples
from flowgauge.training.table.selection.screening import drop_suspects
from flowgauge.training.table.train import train_table

CELLS_PER_BATCH = 2_000_000


class TablePipeline(Pipeline[Examples, TableSchema]):
    def recognises(self, data: Any, options: Options) -> bool:
        return True

    def open(self, data: Any, options: Options) -> Examples:
        return drop_suspects(drop_copies(read_examples(self.read(data, options), options)), options)

    def read(self, data: Any, options: Options) -> pd.DataFrame:
        """The index holds each row's position, as `score` would count it."""
        if not isinstance(data, Path):
            return pd.DataFrame(as_table(data), copy=False).reset_index(drop=True)
        return read_table(data)

    def split(self, examples: Examples, options: Options) -> Split:
        return choose_split(examples, options)

    def train(self, examples: Examples, split: Split, options: Options) -> Model:
        return train_table(examples, split, options)

    def read_batches(self, schema: TableSchema, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        evidence = Evidence(lambda: read_batches(data, schema.names))
        size = min(65_536, max(1, CELLS_PER_BATCH // schema.width))
        for chunk in read_batches(data, schema.names):
            for start in range(0, len(chunk), size):
                frame = chunk.iloc[start : start + size]
                yield frame, schema.reader.from_frame(frame, in_table(frame.index[0]), evidence)

    def write_samples(
        self, schema: TableSchema, out: Path, batches: Iterator[np.ndarray], count: int
    ) -> None:
        write_csv(out, map(schema.to_frame, batches))

    def report_values(self, model: Model) -> dict[str, Any]:
        samples = draw_samples(model)
        return {"marginals": compare_columns(model.schema.columns, samples), "samples": len(samples)}


PIPELINE = TablePipeline()
