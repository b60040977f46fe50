"""Tables in the offline jobs."""

from pathlib import Path
from typing import Any

from flowgauge.models.model import Model
from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.models.table.row_reader import in_table
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.data import TrainingData
from flowgauge.training.files import read_batches, write_csv
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Batches, Pipeline
from flowgauge.training.report.marginals import compare_columns, draw_samples
from flowgauge.training.table.audit import audit_table
from flowgauge.training.table.selection.examples import Examples, choose_split, drop_copies, read_examples
from flowgauge.training.table.selection.screening import drop_suspects
from flowgauge.training.table.train import train_table

CELLS_PER_BATCH = 2_000_000


def open_table(data: TrainingData, options: Options) -> Examples:
    return drop_suspects(drop_copies(read_examples(data.take_frame(), options)), options)


def read_table_batches(schema: TableSchema, data: Path) -> Batches:
    evidence = Evidence(lambda: read_batches(data, schema.names))
    size = min(65_536, max(1, CELLS_PER_BATCH // schema.width))
    for chunk in read_batches(data, schema.names):
        for start in range(0, len(chunk), size):
            frame = chunk.iloc[start : start + size]
            yield frame, schema.reader.from_frame(frame, in_table(frame.index[0]), evidence)


def report_values(model: Model) -> dict[str, Any]:
    samples = draw_samples(model)
    marginals = compare_columns(model.schema.columns, samples)
    return {"own_section": "table.html", "marginals": marginals, "samples": len(samples)}


PIPELINE = Pipeline(
    recognises=lambda data, options: True,
    open=open_table,
    split=choose_split,
    train=train_table,
    report_values=report_values,
    audit=audit_table,
    read_batches=read_table_batches,
    write_samples=lambda schema, out, batches, count: write_csv(out, map(schema.to_frame, batches)),
)
