"""From rows as a caller holds them to the bodies of requests."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.kinds import load_schema
from flowgauge.models.schema import ARROW, NPY
from flowgauge.models.table.cells import spell, to_arrow
from flowgauge.models.table.containers import (
    are_records,
    arrow_bytes,
    as_table,
    columns_of,
    with_names,
)
from flowgauge.models.table.names import find_names
from flowgauge.models.text.sources import texts_of

if TYPE_CHECKING:
    from flowgauge.models.image.sources import Images

BATCH_ROWS, BATCH_CELLS = 20_000, 1_000_000
BATCH_TEXTS = 256  # a long one may take the model a tenth of a second


class Body(NamedTuple):
    content: bytes | list[str]  # the body itself, or files in base64 to send as JSON
    media_type: str
    history_rows: int = 0  # how many of its first rows get no outputs

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else sum(map(len, self.content))


class Part(ABC):
    """Some of a call's rows, of which any stretch can be made a request."""

    batch_rows: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def body(self, start: int, stop: int) -> Body: ...

    def position(self, index: int) -> int:
        """Where this one of its rows was in the call."""
        return index

    def renumbered(self, message: str, start: int) -> str:
        """The service counts rows within a request, which began at `start`. The caller counts all."""
        return re.sub(r"(?<=^row )\d+", lambda row: str(self.position(start + int(row[0]) - 1) + 1), message)


class Table(Part):
    def __init__(self, frame: pd.DataFrame, most_rows: int = BATCH_ROWS) -> None:
        self.table = plain_table(frame)
        self.batch_rows = max(1, min(most_rows, BATCH_CELLS // max(1, frame.shape[1])))

    def __len__(self) -> int:
        return len(self.table)

    def body(self, start: int, stop: int) -> Body:
        return Body(arrow_bytes(self.table[start:stop]), ARROW)


class Pixels(Part):
    batch_rows = 16  # each may take the model a good part of a second

    def __init__(self, images: np.ndarray) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def body(self, start: int, stop: int) -> Body:
        np.save(content := io.BytesIO(), self.images[start:stop])
        return Body(content.getvalue(), NPY)


class Files(Part):
    """Images at their own size, which a model of defects needs."""

    batch_rows = 8

    def __init__(self, images: "Images", white: float) -> None:
        self.images, self.white = images, white

    def __len__(self) -> int:
        return len(self.images)

    def body(self, start: int, stop: int) -> Body:
        return Body([self.images.as_base64(at, self.white) for at in range(start, stop)], "application/json")

    def renumbered(self, message: str, start: int) -> str:
        return re.sub(r"^image (\d+) \(inputs\[\d+\]\)", lambda at: f"image {start + int(at[1])}", message)


def as_parts(rows: Any, description: dict[str, Any]) -> Iterator[Part]:
    """`description` is the model's entry in `/models`. Its rows are named cells, images or strings."""
    described = description["schema"]
    if description["names"]:
        yield Table(as_frame(rows, description), BATCH_TEXTS if "texts" in described else BATCH_ROWS)
    elif "max_pixels" in described:
        # Brought to the model's size here, by the model's own code, which needs torch.
        from flowgauge.models.image.sources import open_images

        schema: Any = load_schema(described)
        images = open_images(rows)
        yield from [Files(images, schema.white)] if schema.keeps_size else map(Pixels, schema.batches(images))
    else:
        yield Table(pd.DataFrame({"text": as_texts(rows, described["column"])}, dtype=object), BATCH_TEXTS)


def as_texts(rows: Any, column: str | None) -> list[str]:
    if not isinstance(rows, str | os.PathLike):
        return texts_of(rows, column)
    from flowgauge.training.text.files import read_texts

    return texts_of(pd.concat(read_texts(Path(rows), [column or "text"])), column)


def as_frame(rows: Any, description: dict[str, Any]) -> pd.DataFrame:
    """The rows under the names of their columns."""
    names, source_names = description["names"], description["source_names"]
    if isinstance(rows, str | os.PathLike):
        from flowgauge.training.files import read_batches

        frame = pd.concat(read_batches(Path(rows), names))
    elif are_records(rows):
        if any(row.keys() != rows[0].keys() for row in rows):  # a key that is absent must not pass for a gap
            rows = [_only(names, row, source_names) for row in rows]
        frame = pd.DataFrame(rows, dtype=object)
    elif hasattr(rows, "__len__") and not len(rows):
        frame = pd.DataFrame(columns=names)
    else:
        frame = pd.DataFrame(as_table(rows), copy=False)
    return with_names(frame, names, source_names)


def _only(names: list[str], row: dict[Any, Any], source_names: list[str]) -> dict[str, Any]:
    cells = list(row.values())
    places = find_names(names, list(row), source_names)
    return {name: cells[at] for name, at in zip(names, places, strict=True)}


def plain_table(frame: pd.DataFrame) -> pa.Table:
    return pa.table([_plain(to_arrow(cells)) for cells in columns_of(frame)], list(map(str, frame.columns)))


def _plain(cells: pa.Array) -> pa.Array:
    """The service takes flat columns only, so a list or a record goes as JSON text."""
    if pa.types.is_nested(cells.type) or cells.type in (pa.string_view(), pa.binary(), pa.large_binary()):
        return pa.array([None if cell is None else spell(cell) for cell in cells.to_pylist()], pa.string())
    return cells
