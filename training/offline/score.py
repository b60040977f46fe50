"""Score files offline, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.calibration import Verdicts
from flowgauge.models.errors import InputError
from flowgauge.models.judge import Judge
from flowgauge.models.schema import NO_HISTORY, Reasons, Schema
from flowgauge.models.table.names import find_names
from flowgauge.training.offline.formats import Batches, Events, formats

REASONS = 3


def read_rows(model: Judge, data: Path, history: Path | None = None) -> Batches:
    """Each batch of the file as read, and as the model's rows. `history` holds the rows before the file's."""
    source = formats(model.schema.kind)
    if history is None:
        return one_ahead(source.read_batches(model.schema, data))
    if source.read_batches_after is None:
        raise InputError(NO_HISTORY.format(unit=model.schema.unit))
    return one_ahead(source.read_batches_after(model.schema, data, history))


def one_ahead[Batch](batches: Iterator[Batch]) -> Iterator[Batch]:
    """Makes each batch in a thread while the caller works on the one before, so that no core waits."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def score_file(
    model: Judge,
    data: Path,
    rate: float | None = None,
    explain: bool = False,
    history: Path | None = None,
    events: Events | None = None,
    keep: Sequence[str] = (),
    judge: Callable[[np.ndarray, float | None], Verdicts] | None = None,
) -> Iterator[pd.DataFrame]:
    """The four outputs, by `judge` or the model's own. With `explain`, flagged rows also get their reasons.

    `events` sees every row.
    """
    identifiers = formats(model.schema.kind).identifiers
    keep = [name for name in keep if name not in identifiers]
    judge = judge or model.judge
    judged = ((frame, rows, judge(rows, rate)) for frame, rows in read_rows(model, data, history))
    for frame, rows, verdicts in one_ahead(judged):
        if events is not None:
            events.add(frame, rows, verdicts)
        results = pd.DataFrame(verdicts._asdict())
        if explain:
            flagged = np.flatnonzero(verdicts.is_ood).tolist()
            explanations = explain_as_sent(model, frame, rows, flagged, REASONS)
            results = results.join(reason_columns(model.schema, explanations, flagged))
        results = results.assign(**{name: frame[name].to_numpy() for name in identifiers if name in frame})
        yield pd.concat([results, _kept(frame, keep, results.columns)], axis=1) if keep else results


def _kept(frame: pd.DataFrame, keep: Sequence[str], written: pd.Index) -> pd.DataFrame:
    """These columns of a batch, as the file has them."""
    kept = frame.iloc[:, list(dict.fromkeys(find_names(keep, list(frame.columns))))]
    if taken := [name for name in kept if name in written]:
        raise InputError(f"--keep {taken[0]} would give the results two columns of that name")
    return kept.reset_index(drop=True)


def explain_as_sent(model: Judge, source: Any, rows: np.ndarray, own: list[int], top: int) -> list[Reasons]:
    """The reasons of the rows numbered in `own`, in the words of `source`, which they were read from."""
    return quoted(model.schema, model.explain(rows[own], top), source, own)


def quoted(schema: Schema, explanations: list[Reasons], source: Any, own: list[int]) -> list[Reasons]:
    for reasons, sent in zip(explanations, schema.as_sent(source, own), strict=True):
        schema.quote(reasons, sent)
    return explanations


def reason_columns(schema: Schema, explanations: list[Reasons], flagged: list[int]) -> pd.DataFrame:
    """The reasons as columns, indexed by the rows' positions in `flagged`."""
    parts = {"column": "reason_{}"} | {part: part + "_{}" for part in schema.reason_parts}
    columns = {
        title.format(rank + 1): [row[rank][key] if rank < len(row) else None for row in explanations]
        for rank in range(min(REASONS, schema.most_reasons))
        for key, title in parts.items()
    }
    return pd.DataFrame(columns, flagged, dtype=object)
