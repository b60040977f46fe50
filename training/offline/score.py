"""Score files offline, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.model import Model
from flowgauge.training.pipeline import Events, pipeline

REASONS = 3


def read_rows(
    model: Model, data: Path, history: Path | None = None
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Each batch of the file as read, and as the model's rows. `history` holds the rows before the file's."""
    if history is not None:
        return pipeline(model.schema.kind).read_batches_after(model.schema, history, data)
    return pipeline(model.schema.kind).read_batches(model.schema, data)


def score_file(
    model: Model,
    data: Path,
    rate: float | None = None,
    explain: bool = False,
    history: Path | None = None,
    events: Events | None = None,
) -> Iterator[pd.DataFrame]:
    """The four outputs. With `explain`, flagged rows also get their reasons. `events` sees every row."""
    identifiers = pipeline(model.schema.kind).identifiers
    for frame, rows in read_rows(model, data, history):
        verdicts = model.judge(rows, rate)
        if events is not None:
            events.add(frame, rows, verdicts)
        results = pd.DataFrame(verdicts._asdict())
        if explain:
            results = results.join(_reasons(model, frame, rows, np.flatnonzero(verdicts.is_ood).tolist()))
        yield results.assign(**{name: frame[name].to_numpy() for name in identifiers if name in frame})


def _reasons(model: Model, frame: pd.DataFrame, rows: np.ndarray, flagged: list[int]) -> pd.DataFrame:
    parts = {"column": "reason_{}"} | {part: part + "_{}" for part in model.schema.reason_parts}
    ranks = range(min(REASONS, len(model.schema.columns)))
    explanations = model.explain(rows[flagged], REASONS)
    for reasons, sent in zip(explanations, model.schema.as_sent(frame, flagged), strict=True):
        model.schema.quote(reasons, sent)
    columns = {
        title.format(rank + 1): pd.Series(
            [reasons[rank][key] if rank < len(reasons) else None for reasons in explanations],
            flagged,
            dtype=object,
        )
        for rank in ranks
        for key, title in parts.items()
    }
    return pd.DataFrame(columns)
