"""Tables in files."""

from pathlib import Path

from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.models.table.row_reader import in_table
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.files import read_batches, write_csv
from flowgauge.training.offline.formats import Batches, Formats

CELLS_PER_BATCH = 2_000_000


def read_table_batches(schema: TableSchema, data: Path) -> Batches:
    evidence = Evidence(lambda: read_batches(data, schema.names))
    size = min(65_536, max(1, CELLS_PER_BATCH // schema.width))
    for chunk in read_batches(data, schema.names):
        for start in range(0, len(chunk), size):
            frame = chunk.iloc[start : start + size]
            yield frame, schema.reader.from_frame(frame, in_table(frame.index[0]), evidence)


FORMATS = Formats(
    read_batches=read_table_batches,
    write_samples=lambda schema, out, batches, count: write_csv(out, map(schema.to_frame, batches)),
)
