"""The schema of a table: its columns, and its rows in each form that the schema contract asks for."""

import io
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.array_passes import all_finite
from flowgauge.models.errors import InputError
from flowgauge.models.schema import ARROW, NPY, Reasons, Schema, Score
from flowgauge.models.table.cells import as_text
from flowgauge.models.table.column import OTHER, Column
from flowgauge.models.table.containers import Frame, are_records, as_table
from flowgauge.models.table.explain import Explainer
from flowgauge.models.table.fields import Earlier
from flowgauge.models.table.reading.delimited import read_delimited
from flowgauge.models.table.reading.frames import to_frames
from flowgauge.models.table.reading.nested import put_together
from flowgauge.models.table.reading.notation import Notation
from flowgauge.models.table.reading.text import Source
from flowgauge.models.table.row_reader import RowReader, in_table

_DESCRIBED = ("name", "kind", "context", "continuous", "missing", "categories", "levels", "edges", "counts")


class TableSchema(Schema):
    """`columns` are the modelled and context columns, and `names` the user's columns that they come from."""

    kind = "table"
    media_types = (NPY, ARROW, "text/csv", "text/tab-separated-values")
    chunk_rows = 256
    columns: list[Column]
    names: list[str]
    source_names: list[str]

    def __init__(self, columns: list[Column], source_names: list[str], named: bool) -> None:
        self.columns, self.source_names, self.named = columns, source_names, named
        self.reader = RowReader(columns, source_names, named)
        self.names, self.width = self.reader.names, len(columns)
        if self.width <= 64:
            self.chunk_rows = 1024  # still within the cache, and with fewer calls
        if self.width < 8:
            self.search_rows = 512
        self._fields = {field.name: field for field in self.reader.fields}
        self._discrete = np.flatnonzero([not column.continuous for column in columns])
        known = [(index, *span) for index in self._discrete for span in _known_spans(columns[index])]
        owners, low, high = np.array(known).reshape(-1, 3).T
        self._known = owners.astype(np.int64), low, high

    def to_manifest(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self.columns]
        return {"kind": self.kind, "named": self.named, "source_names": self.source_names, "columns": columns}

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "TableSchema":
        columns = [Column(**c | {"notation": Notation(**c.get("notation", {}))}) for c in entry["columns"]]
        return cls(columns, entry["source_names"], entry["named"])

    def __reduce__(self) -> tuple[Any, ...]:
        return TableSchema, (self.columns, self.source_names, self.named)

    def describe(self) -> dict[str, Any]:
        """A timestamp is described by the first column that it gives, and a list or record by its values."""
        columns = []
        for field in self.reader.fields:
            column = field.column.public()
            facts = {key: getattr(column, key) for key in (*_DESCRIBED, "source", "path", "since", "anchor")}
            parts = [part.name for part in field.columns[1:]]
            columns.append(facts | {"parts": parts, "has_time": column.notation.has_time})
        needed = set(self.names)
        ignored = [name for name in self.source_names if name not in needed]
        return {"kind": self.kind, "named": self.named, "columns": columns, "ignored": ignored}

    def context(self) -> "TableSchema | None":
        given = [column for column in self.columns if column.context]
        return TableSchema(given, list(dict.fromkeys(c.source for c in given)), named=True) if given else None

    @cached_property
    def _latent(self) -> "TableSchema":
        """In latent space a continuous column is a plain number, and so are a timestamp's further columns."""
        columns = list(self.columns)
        for index, column in enumerate(self.columns):
            if column.name != column.field:
                columns[index] = Column(column.name, decimals=0)
            elif column.since or (column.continuous and not column.context):
                columns[index] = Column(column.name, source=column.source, path=column.path)
        names = dict.fromkeys([*self.source_names, *(column.source for column in columns)])
        return TableSchema(columns, list(names), self.named)

    def _form(self, latent: bool) -> "TableSchema":
        return self._latent if latent else self

    def parse(self, content: bytes, max_rows: int) -> pd.DataFrame:
        body, frames = Source("the body", lambda: io.BytesIO(content)), []
        for frame in to_frames(lambda: read_delimited(body), body.name):
            frames.append(frame)
            if frame.index[-1] >= max_rows:
                break
        return frames[0] if len(frames) == 1 else pd.concat(frames)

    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        return self._form(latent).reader.from_json(inputs, rows_before)

    def from_array(self, array: np.ndarray) -> np.ndarray:
        return self.reader.from_array(array)

    def from_frame(self, frame: Frame) -> np.ndarray:
        return self.reader.from_frame(frame, in_table(0))

    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        reader = self._form(latent).reader
        if are_records(data):
            return reader.from_json(data, takes_text=True)
        is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind == "f"
        table = data if is_matrix else as_table(data)
        if not isinstance(table, np.ndarray):
            return reader.from_frame(table, in_table(0))
        if table.shape[1] not in (len(reader.names), len(reader.source_names)):
            raise InputError(  # in the words that scikit-learn's checks expect
                f"X has {table.shape[1]} features, but FlowDetector is expecting {len(reader.source_names)} "
                "features as input"
            )
        return reader.from_array(table)

    def to_json(self, rows: np.ndarray, latent: bool = False) -> list[Any] | np.ndarray:
        """Objects if the model has names, else lists. A gap is null."""
        if not self.named and not self.reader.converted:
            return rows
        form = self._form(latent)
        return form._as_rows(zip(*form._write(rows).values(), strict=True))

    def to_python(self, rows: np.ndarray, latent: bool = False) -> np.ndarray | pd.DataFrame:
        return self._form(latent).to_frame(rows) if self.named or self.reader.converted else rows

    def to_frame(self, rows: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(self._write(rows, as_series=True))
        return frame if self.named else frame.set_axis(self.reader.positions, axis=1)

    def _write(self, rows: np.ndarray, as_series: bool = False) -> dict[str, Any]:
        """The cells of each of `names`."""
        earlier: Earlier = {}
        leaves = []
        for field in self.reader.fields:
            write = field.to_series if as_series and not field.column.path else field.write
            leaves.append(([field.column.source, *field.column.path], write(rows[:, field.indices], earlier)))
        return put_together(leaves)

    def _as_rows(self, rows: Any) -> list[Any]:
        return [dict(zip(self.names, row, strict=True)) if self.named else list(row) for row in rows]

    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        """The cells of `names`, as objects if the model has names, else as lists."""
        if isinstance(source, list) and all(type(source[index]) in (list, dict) for index in indices):
            return self._as_rows(self.reader.cells_of(source[index], "") for index in indices)
        chosen = np.asarray(indices, dtype=np.int64)
        table = source if isinstance(source, np.ndarray | Frame) else as_table(source)
        if isinstance(table, np.ndarray):
            table, chosen = pd.DataFrame(table[chosen]), np.arange(len(chosen))
        return self._as_rows(self.reader.as_json(table, chosen))

    def explain(self, scores_of: Score, rows: np.ndarray, top: int) -> list[Reasons]:
        return self._explainer.explain(scores_of, rows, top)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self)

    def show(self, index: int, value: float) -> Any:
        """A value of one of `columns`, for a person to read."""
        return self._fields[self.columns[index].field].show(self.columns[index], float(value))

    def quote(self, reasons: Reasons, sent: Any) -> None:
        cells = sent if self.named else dict(zip(self.names, sent, strict=True))
        for reason in reasons:
            column = self._fields[reason["column"]].column
            if not column.path and (reason["value"] == OTHER or column.always_empty):
                reason["value"] = as_text(cells[column.source])

    def count_novelties(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if not len(self._discrete) and all_finite(rows):
            return None
        unseen = np.zeros(self.width, dtype=np.int64)
        gaps = np.isnan(rows).sum(0)
        if len(self._discrete):
            owners, low, high = self._known
            cells = rows[:, owners]
            known = np.bincount(owners, ((cells >= low) & (cells <= high)).sum(0), self.width)
            unseen[self._discrete] = (len(rows) - gaps - known)[self._discrete]
        return gaps, unseen

    def example(self, count: int) -> np.ndarray:
        """The last two hold a gap and a huge value."""
        random = np.random.default_rng(0)
        rows = np.stack([random.choice(column.usual_values(), count) for column in self.columns], axis=1)
        if count > 2:
            rows[-1, 0], rows[-2, -1] = np.nan, 1e300
        return rows


SCHEMA = TableSchema


def _known_spans(column: Column) -> list[tuple[float, float]]:
    if column.kind == "category":
        return [(0, len(column.categories) - 1)]
    return list(zip(*column.level_ranges(), strict=True))
