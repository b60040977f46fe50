"""Parquet, .npy and spreadsheets, as chunks of cells that already have types."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from flowgauge.models.errors import InputError
from flowgauge.models.table.reading.cells import CHUNK_CELLS, from_values, spell
from flowgauge.models.table.reading.layout import HEAD_ROWS, find_layout, without_empty_rows
from flowgauge.models.table.reading.notices import notify

MAX_WORKBOOK_BYTES = 500_000_000  # unzipped; a sheet cannot be streamed


def read_parquet(path: Path) -> Iterator[pa.Table]:
    with path.open("rb") as stream:  # given a name, Arrow may take it for a URL
        file = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        names = file.schema_arrow.names
        used = [position for position, name in enumerate(names) if not name.startswith("__index_level_")]
        for batch in file.iter_batches(max(CHUNK_CELLS // max(len(names), 1), 1), use_threads=False):
            columns = [batch.column(position) for position in used]
            columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns]
            yield pa.table(columns, names=[names[position] for position in used])


def read_npy(path: Path) -> Iterator[pa.Table]:
    def mapped() -> np.ndarray:
        return np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects

    shape, dtype = mapped().shape, mapped().dtype
    if len(shape) not in ((1,) if dtype.names else (1, 2)):
        raise InputError(f"{path} has shape {shape}; a table has two dimensions, rows and columns.")
    names = dtype.names or [str(position) for position in range(shape[1] if len(shape) == 2 else 1)]
    step = max(CHUNK_CELLS // max(len(names), 1), 1)
    for start in range(0, shape[0], step):
        # Mapped anew for each chunk, so that the pages already read are let go.
        rows = mapped()[start : start + step].astype(dtype.newbyteorder("="))
        columns = [rows[name] for name in names] if dtype.names else rows.reshape(len(rows), -1).T
        yield pa.table([pa.array(np.ascontiguousarray(cells)) for cells in columns], names=names)


def read_workbook(path: Path) -> Iterator[pa.Table]:
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{path} holds over {MAX_WORKBOOK_BYTES // 10**6} MB unzipped; save it as CSV or Parquet."
            )
    with CalamineWorkbook.from_path(path) as workbook:
        visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in visible]
        sheets = [sheet for sheet in sheets if sheet.start is not None]
        if not sheets:
            return
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)  # not the cover or the notes
        if len(sheets) > 1:
            notify(f"{path} has several sheets; the largest, {sheet.name!r}, is read.")
        rows = sheet.to_python()
    head = [[str(spell(value)).strip() for value in row] for row in rows[:HEAD_ROWS]]
    if not any(map(any, head)):
        return
    layout = find_layout(head)
    del rows[: layout.first_data_row]
    columns = [from_values([None if row[at] == "" else row[at] for row in rows]) for at in layout.names]
    yield from without_empty_rows([pa.table(columns, names=list(layout.names.values()))], path)
