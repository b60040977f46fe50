"""Settles 1,234 and 01/02/2024 from the rest of the table, so that a value does not depend on its batch."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.table.cells import count, filled_text, is_text, to_arrow
from flowgauge.models.table.containers import Frame, columns_of
from flowgauge.models.table.reading.notation import Prove, Settle
from flowgauge.models.table.reading.numbers import decimal_marks

HEAD_ROWS, HEAD_COLUMNS = 200, 200  # the corner of the table that is searched for a decimal mark


class Evidence:
    """Reads the table again, only when asked, and only as far as the first batch that holds a proof."""

    def __init__(self, read_batches: Callable[[], Iterable[Frame]]) -> None:
        self._read_batches = read_batches
        # Not a method: a cache that held `self` would keep a whole table in memory until a collection.
        self._in_column = cache(partial(_search_column, read_batches))

    def for_column(self, position: int) -> Settle:
        return partial(self._settle, position)

    def _settle(self, position: int, prove: Prove, text: pa.Array, saved: str) -> str | None:
        if proven := prove(text) or self._in_column(position, prove):
            return next(iter(proven)) if len(proven) == 1 else None
        if prove is not decimal_marks:
            return saved
        # Semicolons between cells hint at decimal commas, which only training or a proof may overrule.
        has_semicolons = getattr(self._first_batch, "attrs", {}).get("separator") == ";"
        hinted = has_semicolons and saved != "," and (not saved or count(pc.match_substring(text, ",")))
        return self.decimal_mark or (None if hinted else saved)

    @cached_property
    def _first_batch(self) -> Frame:
        return next(iter(self._read_batches()))

    @cached_property
    def decimal_mark(self) -> str:
        """The mark that the table's first rows prove, if they prove just one."""
        head = (to_arrow(cells[:HEAD_ROWS]) for cells in columns_of(self._first_batch)[:HEAD_COLUMNS])
        columns = [cells.cast(pa.string()) for cells in head if is_text(cells)]
        marks = decimal_marks(filled_text(pa.concat_arrays(columns))) if columns else set()
        return marks.pop() if len(marks) == 1 else ""


def _search_column(read_batches: Callable[[], Iterable[Frame]], position: int, prove: Prove) -> set[str]:
    columns = (to_arrow(columns_of(frame)[position]) for frame in read_batches() if position < frame.shape[1])
    return next(filter(None, (prove(filled_text(cells)) for cells in columns if is_text(cells))), set())
