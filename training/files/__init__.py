"""Users' table files, in and out.

A format (delimited, json_rows, typed_formats) turns a file into chunks of cells; columns, numbers and
dates turn cells into values, the same way for every format; reading joins the two.
"""

from flowgauge.models.table.reading.columns import Kind
from flowgauge.models.table.reading.reading import NoRowsError, read_batches, read_table
from flowgauge.models.table.reading.writing import write_csv

__all__ = ["Kind", "NoRowsError", "read_batches", "read_table", "write_csv"]
