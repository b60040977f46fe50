"""Users' table files, in and out. A reader gives raw cells, and the model's schema gives them their types."""

from flowgauge.models.table.reading.frames import NoRowsError
from flowgauge.training.files.reading import read_batches, read_table
from flowgauge.training.files.writing import write_csv

__all__ = ["NoRowsError", "read_batches", "read_table", "write_csv"]
