"""Parquet, Feather, .npy and spreadsheets, as chunks of cells that already have types."""

from collections.abc import Callable, Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import spell, to_arrow
from flowgauge.models.table.reading.layout import HEAD_ROWS, find_layout
from flowgauge.models.table.reading.text import notify

CHUNK_CELLS = 2_000_000  # enough to hide the cost of a call per column, few enough to keep memory small
MAX_WORKBOOK_BYTES = 500_000_000  # unzipped; a sheet cannot be streamed


def read_parquet(path: Path) -> Iterator[pa.Table]:
    with path.open("rb") as stream:  # given a name, Arrow may take it for a URL
        file = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        rows = max(CHUNK_CELLS // max(len(file.schema_arrow), 1), 1)
        yield from map(_without_index, file.iter_batches(rows, use_threads=False))


def parquet_files(folder: Path) -> list[Path]:
    """Subfolders count too, except those such as _temporary that Spark and Arrow also pass over."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".parquet", ".pq")
        and not path.is_dir()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    )
    if not files:
        raise InputError(f"{folder} is a folder, and holds no .parquet files")
    return files


def read_feather(path: Path) -> Iterator[pa.Table]:
    with path.open("rb") as stream, pa.ipc.open_file(stream) as file:
        yield from (_without_index(file.get_batch(index)) for index in range(file.num_record_batches))


def _without_index(batch: pa.RecordBatch) -> pa.Table:
    used = {at: name for at, name in enumerate(batch.schema.names) if not name.startswith("__index_level_")}
    return pa.table([to_arrow(batch.column(at)) for at in used], list(used.values()))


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
    head = [[spell(value).strip() for value in row] for row in rows[:HEAD_ROWS]]
    if any(map(any, head)):
        start, width, names = find_layout(head)
        rows = [row for row in rows[start:] if width == 1 or any(str(cell).strip() for cell in row)]
        columns = [to_arrow([None if row[at] == "" else row[at] for row in rows]) for at in names]
        yield pa.table(columns, list(names.values()))


FORMATS: dict[str, Callable[[Path], Iterator[pa.Table]]] = {
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".feather", ".arrow"), read_feather),
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
    ".npy": read_npy,
}
