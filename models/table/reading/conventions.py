"""Settles 1,234 and 01/02/2024 from the rest of the file, so a value never depends on its batch."""

from collections.abc import Callable, Iterator
from functools import cached_property

import pyarrow as pa

from flowgauge.models.table.reading.cells import as_text, count, is_text, without_placeholders
from flowgauge.models.table.reading.dates import date_orders
from flowgauge.models.table.reading.numbers import decimal_marks, is_number


class Conventions:
    """Reads the file again, only when asked and only as far as the first chunk that holds a proof."""

    def __init__(self, read_chunks: Callable[[], Iterator[pa.Table]]) -> None:
        self._read_chunks = read_chunks
        self._orders: dict[str, set[str]] = {}
        self._semicolons = False

    def decimal_mark(self, name: str, mark_in_cell: str) -> str | None:
        marks = self._marks.get(name) or set().union(*self._marks.values())
        if len(marks) == 1:
            return next(iter(marks))
        # With nothing to go by, 1.234 is what it is to any program, except where semicolons hint otherwise.
        return "." if mark_in_cell == "." and not self._semicolons else None

    def date_order(self, name: str) -> str | None:
        if name not in self._orders:
            columns = (_text_columns(chunk, name).get(name) for chunk in self._read_chunks())
            proofs = (date_orders(text) for text in columns if text is not None)
            self._orders[name] = next(filter(None, proofs), set())
        return next(iter(self._orders[name])) if len(self._orders[name]) == 1 else None

    @cached_property
    def _marks(self) -> dict[str, set[str]]:
        for chunk in self._read_chunks():
            self._semicolons = (chunk.schema.metadata or {}).get(b"separator") == b";"
            marks = {
                name: decimal_marks(text)
                for name, text in _text_columns(chunk).items()
                if count(is_number(text)) >= 0.9 * (len(text) - text.null_count)
            }
            if any(marks.values()):
                return marks
        return {}


def _text_columns(chunk: pa.Table, only: str | None = None) -> dict[str, pa.Array]:
    return {
        name: without_placeholders(as_text(cells.combine_chunks()))
        for name, cells in zip(chunk.column_names, chunk.columns, strict=True)
        if is_text(cells) and only in (None, name)
    }
