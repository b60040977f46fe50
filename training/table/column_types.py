"""Decide what each column of a table is. This is the only place that does, however the table came."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import (
    CellError,
    as_text,
    count,
    distinct_cells,
    filled_text,
    fold,
    is_text,
    to_arrow,
)
from flowgauge.models.table.column import Column, field_name
from flowgauge.models.table.containers import MatrixBuilder, are_positions, columns_of
from flowgauge.models.table.fields import fields_of
from flowgauge.models.table.names import find_names
from flowgauge.models.table.reading.evidence import Evidence
from flowgauge.models.table.reading.nested import Key, decode, take_apart
from flowgauge.models.table.reading.notation import Notation, Settle
from flowgauge.models.table.reading.numbers import decimal_marks, is_number, plain_numbers, split_units
from flowgauge.models.table.reading.times import CLOCK, COMPACT, is_date
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.options import Options
from flowgauge.training.table.identifiers import TIMES, name_words, reason_to_ignore
from flowgauge.training.table.timestamps import time_columns
from flowgauge.training.threads import MAX_THREADS, in_threads

MAX_COLUMNS = 10_000
MAX_DEPTH = 8  # of lists and records within one another
MAX_KEYS = 1000
_HEAD = 256  # cells that must look like a type before the whole column is tried
_CURRENCY = r"\p{Sc}|%|^(USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|KRW|kr|Rs)\.?$"
_FEW_AMOUNTS = 10  # more different values than this, such as 16GB, are no longer a set of choices


class NothingToModelError(InputError):
    def __init__(self, ignored: dict[str, str]) -> None:
        reasons = "".join(f"; {name!r} is ignored ({reason})" for name, reason in list(ignored.items())[:3])
        super().__init__(f"no column is left to model{reasons}; --type COLUMN=number keeps one")
        self.ignored = ignored

    def __reduce__(self) -> tuple[Any, ...]:
        return NothingToModelError, (self.ignored,)


@dataclass
class Table:
    """All rows as numbers. The schema knows only kinds and notations so far, and lists every category."""

    schema: TableSchema
    rows: np.ndarray
    ignored: dict[str, str]  # column -> why
    insisted: set[str]  # the columns that stay whatever their values show
    clocks: list[np.ndarray]  # the columns of numbers that were left out as times


def interpret(frame: pd.DataFrame, options: Options) -> Table:
    """Errors name a row by its place in `frame`'s index, counted from 0."""
    names = [str(label).strip() for label in frame.columns]
    _check_names(names)

    def meant(given: Iterable[str]) -> list[str]:
        return [names[position] for position in find_names(map(str, given), names)]

    def place(row: int) -> str:
        return f"row {(frame.index[row] if frame.index.dtype.kind == 'i' else row) + 1}"

    ignored, context = dict.fromkeys(meant(options.ignore), "as asked"), set(meant(options.context))
    types = dict(zip(meant(options.types), options.types.values(), strict=True))
    evidence = Evidence(lambda: [frame])
    columns: list[Column] = []
    values = MatrixBuilder(len(frame))
    earlier: dict[str, Any] = {}
    insisted: set[str] = set()
    clocks: list[np.ndarray] = []
    for position, raw, whole in _in_arrow(frame, names, set(ignored)):
        name = names[position]
        kind = types.get(name) or ("category" if isinstance(raw.dtype, pd.CategoricalDtype) else None)
        settle, field = evidence.for_column(position), name
        try:
            for path, cells in _leaves(whole, [], kind):
                field = field_name(name, path)
                column = Column(field, source=name, path=path, context=name in context)
                own, numbers = _read(column, cells, kind, settle, evidence, earlier)
                if name in types or name in context or any(isinstance(key, int) for key in path):
                    insisted.add(field)
                if field not in insisted and (reason := reason_to_ignore(own[0], numbers[0])):
                    ignored[field] = reason
                    if reason in TIMES and own[0].kind == "number":
                        clocks.append(numbers[0])
                else:
                    columns += own
                    values.extend(numbers)
        except CellError as error:
            advice = "" if kind else f"; correct it, or pass --type {shlex.quote(f'{name}=category')}"
            raise InputError(f"{place(error.index)}, column {field!r}: {error}{advice}") from None
    if all(column.context for column in columns):
        raise NothingToModelError(ignored)
    _check_names([column.name for column in columns])
    schema = TableSchema(columns, names, not are_positions(list(frame.columns)))
    return Table(schema, schema.reader.finite(values.build(), place), ignored, insisted, clocks)


def _in_arrow(
    frame: pd.DataFrame, names: list[str], skipped: set[str]
) -> Iterator[tuple[int, Any, pa.Array]]:
    """Each column's position, its cells as given, and the same in Arrow."""
    columns = [(at, raw) for at, raw in enumerate(columns_of(frame)) if names[at] not in skipped]
    for position, raw in columns:
        if raw.dtype.kind == "c":
            raise InputError(f"Complex data not supported: column {names[position]!r} holds complex numbers")
    for some in batched(columns, MAX_THREADS):
        yield from in_threads(lambda column: (*column, to_arrow(column[1])), some, len(frame))


def _check_names(names: list[str]) -> None:
    if not 0 < len(names) <= MAX_COLUMNS:
        raise InputError(f"the table has {len(names)} columns, but must have from 1 to {MAX_COLUMNS}")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"column {repeated[0]!r} is there more than once; rename or remove one")


def _leaves(cells: pa.Array, path: list[Key], kind: str | None) -> Iterator[tuple[list[Key], pa.Array]]:
    """The cells, or the columns within them if they are lists or records."""
    may_nest = is_text(cells) or pa.types.is_nested(cells.type)
    if may_nest and kind in (None, "number") and len(path) < MAX_DEPTH and (keys := _inner_keys(cells)):
        for key, part in take_apart(cells, keys).items():
            yield from _leaves(to_arrow(part), [*path, key], kind)
    else:
        yield path, cells


def _inner_keys(cells: pa.Array) -> list[Key]:
    """The keys of records, or the positions in lists that have one length and do not hold words."""
    head = [decode(cell) for cell in cells.drop_null()[:10].to_pylist() if as_text(cell)]
    if set(map(type, head)) == {dict}:
        records = [record for record in map(decode, cells.to_pylist()) if isinstance(record, dict)]
        counts = Counter(str(key) for record in records for key in record if record[key] is not None)
        # A key of a single row may identify a person, and very many keys are data and not names.
        return [key for key, times in counts.items() if times > 1] if len(counts) <= MAX_KEYS else []
    lengths = {len(cell) if isinstance(cell, list) and str not in map(type, cell) else 0 for cell in head}
    return list(range(lengths.pop())) if len(lengths) == 1 else []


def _read(
    column: Column,
    cells: pa.Array,
    kind: str | None,
    settle: Settle,
    evidence: Evidence,
    earlier: dict[str, Any],
) -> tuple[list[Column], list[np.ndarray]]:
    """The columns that one field gives, and their numbers."""
    numbers = plain_numbers(cells)
    kind = kind or _kind_of(column.name, cells, numbers)
    if kind == "category":
        column = _with_categories(column, cells)
    elif kind == "boolean":
        column.kind = "boolean"
    elif kind != "number":
        return time_columns(column, cells, kind, settle, earlier)
    elif is_text(cells) and numbers is None:
        column.notation = _number_notation(cells, settle)
    elif is_text(cells):
        column.notation, cells = Notation(evidence.decimal_mark), numbers
    return [column], fields_of([column])[0].read(cells, settle, earlier)


def _kind_of(name: str, cells: pa.Array, numbers: pa.Array | None) -> str:
    if pa.types.is_boolean(cells.type):
        return "boolean"
    if numbers is not None:
        if _are_compact_dates(name, numbers):
            return "timestamp"
        return "category" if _are_codes(cells) else "number"
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return "timestamp"
    text = filled_text(cells).drop_null()
    if not len(text):
        return "category" if any(map(as_text, distinct_cells(cells)[0])) else "number"
    if (numbers := plain_numbers(text)) is not None:
        return _kind_of(name, text, numbers)
    # A few words among many numbers or dates are mistakes, which reading the cells will name.
    strays = min(max(2, len(text) // 20), (len(text) - 1) // 2)

    def nearly_all(fits: Callable[[pa.Array], pa.Array]) -> bool:
        spread = text.take(np.linspace(0, len(text) - 1, min(len(text), _HEAD), dtype=int))
        return 2 * count(fits(spread)) >= len(spread) and len(text) - count(fits(text)) <= strays

    if pc.all(pc.is_in(pc.ascii_lower(text), pa.array(["true", "false"]))).as_py():
        return "boolean"
    clock_or_compact = rf"{CLOCK}|^\d{{8}}T\d"
    if nearly_all(lambda part: pc.or_(is_date(part), pc.match_substring_regex(part, clock_or_compact))):
        return "timestamp"
    if nearly_all(lambda part: is_number(split_units(part)[0])):
        return "number" if _are_amounts(text, strays) and not _are_codes(text) else "category"
    return "category"


def _are_compact_dates(name: str, numbers: pa.Array) -> bool:
    """Whether they are all like 20230623, or like 202306 under a name that says so."""
    head = numbers[:_HEAD].to_numpy(zero_copy_only=False)
    least = 1e5 if {"month", "period", "date", "yyyymm"} & set(name_words(name)) else 1e7
    if (head < least).any() or (head % 1 > 0).any() or len(distinct := numbers.unique().drop_null()) < 3:
        return False
    return pc.all(pc.match_substring_regex(filled_text(distinct), COMPACT)).as_py()


def _are_codes(cells: pa.Array) -> bool:
    """Whether the cells are digits alone, some with a leading zero, like postcodes."""
    if not is_text(cells) or re.search(r"\.\d*[1-9]", str(cells[:20].to_pylist())):
        return False
    text = cells.cast(pa.string())
    return bool(count(pc.match_substring_regex(text.filter(pc.starts_with(text, "0")), r"^0\d+$")))


def _are_amounts(text: pa.Array, strays: int) -> bool:
    """Whether what stands beside the numbers is a unit, as in 3.2ms, and not a name, as in 12A."""
    bare, units = split_units(text)
    units = units.filter(pc.not_equal(units, ""))
    if len(units) <= strays or count(pc.match_substring_regex(units, _CURRENCY)) > len(units) / 2:
        return True
    if count(pc.match_substring_regex(bare, r"\d[.,]\d")) > len(text) / 4:
        return True
    is_after = count(pc.match_substring_regex(text, r"^\pL")) <= strays
    return is_after and len(units.unique()) == 1 and len(text.unique()) > _FEW_AMOUNTS


def _number_notation(cells: pa.Array, settle: Settle) -> Notation:
    text = filled_text(cells)
    units = Counter(split_units(text.drop_null()[:10_000])[1].to_pylist())
    unit = max(units, key=units.__getitem__, default="") or ""
    usual = "." if unit in ("$", "£", "¥", "₹", "USD", "GBP") else ""
    return Notation(settle(decimal_marks, text, usual) or "", unit if units[unit] > 1 else "")


def _with_categories(column: Column, cells: pa.Array) -> Column:
    """Sorted, with spellings that differ only in letter case merged into the commonest."""
    distinct, places = distinct_cells(cells)
    counts: Counter[str] = Counter()
    for text, times in zip(map(as_text, distinct), np.bincount(places).tolist(), strict=False):
        if text is not None:
            counts[normalize("NFC", text)] += times
    spellings: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(fold(text), text)
    are_whole = bool(counts) and all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) for text in counts)
    categories = [spellings[key] for key in sorted(spellings)]
    return replace(column, kind="category", categories=categories, decimals=0 if are_whole else None)
