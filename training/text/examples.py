"""Find the texts in the training data, and what stands beside them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import as_text, is_text, to_arrow
from flowgauge.models.table.containers import are_positions, columns_of
from flowgauge.models.table.names import match_name
from flowgauge.models.text.sources import texts_of, texts_of_column, usual_word_count
from flowgauge.training.data import (
    Selection,
    TrainingData,
    column_of,
    known_anomalies,
    read_groups,
    set_aside,
)
from flowgauge.training.options import Options
from flowgauge.training.table.column_types import NothingToModelError
from flowgauge.training.table.identifiers import ROWS_TO_JUDGE, is_free_text
from flowgauge.training.table.selection.examples import Examples, drop_copies, drop_running, read_examples
from flowgauge.training.text.files import LINES, holds_lines_of_text, is_txt, read_lines, with_first_line
from flowgauge.training.text.repeats import find_repeats

MOST_CLASSES = 1000
RARELY_EMPTY = 0.001  # fewer empty texts than this are mistakes, and too few to disturb the rate
LEAST_TEXTS = 10
HEAD_ROWS = 5000


@dataclass(frozen=True, kw_only=True)
class Texts(Selection):
    names: list[str]  # of the columns of texts
    strings: np.ndarray  # [rows, names]
    source_names: list[str]  # empty unless the data was a table with names
    classes: np.ndarray | None  # each row's value of --classes as a number, with -1 for a gap
    table: Examples | None = None  # the other columns

    by_row = (*Selection.by_row, "strings", "classes")

    @property
    def columns(self) -> dict[str, list[str]]:
        return dict(zip(self.names, self.strings.T.tolist(), strict=True))

    def joined(self) -> list[str]:
        """Each row's texts as one."""
        return list(map(" ".join, self.strings.tolist()))


def holds_texts(data: TrainingData, options: Options) -> bool:
    """Whether the data is texts, a table of nothing else, or a table whose texts the options ask for."""
    if "text" in options.types.values() or options.classes is not None or _is_strings(data.given):
        return True
    if isinstance(data.given, Path) and holds_lines_of_text(data.given):
        return True
    if isinstance(data.given, np.ndarray) and data.given.dtype.kind not in "OU":
        return False
    with suppress(InputError, TypeError):  # which training a table will report
        head = data.frame[:HEAD_ROWS]  # most tables show here that they have more than texts
        return _has_only_texts(head, options) and _has_only_texts(_read(data, options), options)
    return False


def _has_only_texts(frame: pd.DataFrame, options: Options) -> bool:
    names = _candidates(frame, options)
    return bool(names) and _beside(frame, names, options)[0] is None


def open_texts(data: TrainingData, options: Options) -> Texts:
    if options.contamination:
        raise InputError("--contamination is not for texts; `flowgauge audit` lists those to remove")
    texts = read_all(data, options)
    if texts.table is not None:
        return texts
    empty = np.array([not text.strip() for text in texts.joined()])
    if empty.mean() < RARELY_EMPTY or _is_lines(data.given, options):
        texts = texts.keep(np.flatnonzero(~empty), "empty")
    repeats = find_repeats(texts.joined())
    distinct = np.unique(repeats.first)
    check_count(len(distinct))
    texts = texts.keep(distinct, "repeats of other texts")
    return texts.keep(distinct.searchsorted(repeats.kept(options.seed)), "not needed")


def check_count(distinct: int) -> None:
    if distinct < LEAST_TEXTS:
        raise InputError(f"training needs at least {LEAST_TEXTS} different texts, but there are {distinct}")


def read_all(data: TrainingData, options: Options) -> Texts:
    """Every row but the known anomalies."""
    frame = _read(data, options)
    if not are_positions(list(frame.columns)):
        frame = frame.rename(columns=lambda name: str(name).strip())
    asked = [name for name, kind in options.types.items() if kind == "text"]
    chosen = _meant(asked, frame) or _candidates(frame, options) or _unclaimed(frame, options)
    if not asked and len(chosen) != 1 and not _candidates(frame, options):
        raise InputError("no column holds free text; name it with --type COL=text")
    if both := set(chosen) & {*_meant([*options.ignore, *options.context], frame), *_roles(frame, options)}:
        raise InputError(f"column {min(both)!r} is a text, so it cannot be named in another option too")
    table, ignored = _beside(frame, chosen, options)
    asks_for_more = options.types or options.context or options.segment
    if table is not None and options.kind == "text" and not asks_for_more:
        reason = f"with --kind text only the text is modelled; --type {chosen[0]}=text keeps this column too"
        ignored |= dict.fromkeys(table.outline.names, reason)
        table = None
    if table is None and (options.context or options.segment):
        raise InputError("--context needs another column to model beside the text")

    names, chosen = list(map(str, frame.columns)), list(dict.fromkeys(chosen))
    is_named = not (_is_strings(data.given) or _is_lines(data.given, options) or names == ["0"])
    texts = Texts(
        positions=frame.index.to_numpy(),
        groups=read_groups(frame, options),
        ignored=ignored,
        names=chosen,
        strings=np.array([texts_of_column(column_of(frame, name).array) for name in chosen], object).T,
        source_names=names if is_named else [],
        classes=None if options.classes is None else _classes(column_of(frame, options.classes)),
    )
    texts = texts.keep(np.flatnonzero(~known_anomalies(frame, options)), "labelled as anomalies")
    if table is None:
        return texts
    table = drop_copies(table)
    kept = np.flatnonzero(np.isin(texts.positions, table.positions))
    return replace(texts.keep(kept, "copies of other rows"), table=table)


def _is_strings(data: Any) -> bool:
    is_sequence = isinstance(data, list | tuple | pd.Series | pd.Index | pa.Array | pa.ChunkedArray)
    if not (is_sequence or getattr(data, "ndim", 0) == 1):
        return False
    return any(isinstance(cell, str | pa.StringScalar | pa.LargeStringScalar) for cell in islice(data, 100))


def _is_lines(data: Any, options: Options) -> bool:
    if not isinstance(data, Path) or not is_txt(data):
        return False
    names_columns = options.types or options.ignore or options.group or options.label or options.classes
    return not names_columns and (options.kind == "text" or holds_lines_of_text(data))


def _read(data: TrainingData, options: Options) -> pd.DataFrame:
    given = data.given
    if _is_strings(given):
        return pd.DataFrame({LINES: pd.Series(texts_of(given, None), dtype=object)})
    if _is_lines(given, options):
        return pd.concat(read_lines(given))
    return with_first_line(data.frame, given, options.types) if isinstance(given, Path) else data.frame


def _roles(frame: pd.DataFrame, options: Options) -> dict[str, str]:
    return set_aside(frame, options, "group", "label", "classes")


def _meant(given: Iterable[str], frame: pd.DataFrame) -> list[str]:
    return [match_name(str(name), list(map(str, frame.columns))) for name in given]


def _unclaimed(frame: pd.DataFrame, options: Options) -> list[str]:
    """The columns that no option names."""
    named = [*options.ignore, *options.context, *options.types, *filter(None, [options.segment])]
    claimed = {*_meant(named, frame), *_roles(frame, options)}
    return [name for name in map(str, frame.columns) if name not in claimed]


def _candidates(frame: pd.DataFrame, options: Options) -> list[str]:
    """The columns of free text; or else the only one of sentences, however often they are repeated."""
    free, sentences, unclaimed = [], [], set(_unclaimed(frame, options))
    for name, raw in zip(map(str, frame.columns), columns_of(frame), strict=True):
        if name in unclaimed and raw.dtype.kind in "OU" and is_text(cells := to_arrow(raw)):
            cells = cells.cast(pa.large_string()).drop_null()
            if usual_word_count(cells[:HEAD_ROWS].to_pylist()) < 2:
                continue
            distinct = cells.unique().to_pylist()
            free += [name] * is_free_text(distinct, len(cells))
            sentences += [name] * (len(distinct) >= ROWS_TO_JUDGE and usual_word_count(distinct) >= 3)
    return free or (sentences if len(sentences) == 1 else [])


def _beside(
    frame: pd.DataFrame, texts: list[str], options: Options
) -> tuple[Examples | None, dict[str, str]]:
    """The other columns, if any can be modelled, and why the rest cannot."""
    types = {name: kind for name, kind in options.types.items() if kind != "text"}
    ignore = [*options.ignore, *texts, *filter(None, [options.classes])]
    try:
        table = drop_running(read_examples(frame, replace(options, ignore=ignore, types=types)))
        ignored = table.ignored
    except NothingToModelError as error:
        table, ignored = None, error.ignored
    return table, {name: why for name, why in (ignored | _roles(frame, options)).items() if name not in texts}


def _classes(cells: pd.Series) -> np.ndarray:
    names = [as_text(cell) for cell in to_arrow(cells.array).to_pylist()]
    codes, distinct = pd.factorize(np.array(names, object))
    if not 2 <= len(distinct) <= min(MOST_CLASSES, len(codes) / 2):
        raise InputError(
            f"--classes needs from 2 to {MOST_CLASSES} classes with several texts each, "
            f"but column {cells.name!r} has {len(distinct)} values in {len(codes)} rows"
        )
    return codes
