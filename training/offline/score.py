"""Score files offline, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.model import Model
from flowgauge.training.pipeline import pipeline

REASONS = 3


def read_rows(model: Model, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Each batch of the file as read, and as the model's rows."""
    return pipeline(model.schema.kind).read_batches(model.schema, data)


def score_file(
    model: Model, data: Path, rate: float | None = None, explain: bool = False
) -> Iterator[pd.DataFrame]:
    """The four outputs. With `explain`, flagged rows also get their reasons."""
    identifiers = pipeline(model.schema.kind).identifiers
    for frame, rows in read_rows(model, data):
        verdicts = model.judge(rows, rate)
        results = pd.DataFrame(verdicts._asdict())
        if explain:
            results = results.join(_reasons(model, frame, rows, np.flatnonzero(verdicts.is_ood).tolist()))
        yield results.assign(**{name: frame[name].to_numpy() for name in identifiers if name in frame})


def _reasons(model: Model, frame: pd.DataFrame, rows: np.ndarray, flagged: list[int]) -> pd.DataFrame:
    parts = {"column": "reason_{}", "value": "value_{}", "expected": "expected_{}"}
    ranks = range(min(REASONS, model.schema.width))
    explanations = model.explain(rows[flagged], REASONS)
    for reasons, sent in zip(explanations, model.schema.as_sent(frame, flagged), strict=True):
        model.schema.quote(reasons, sent)
    columns = {
        title.format(rank + 1): pd.Series(
            [reasons[rank][key] for reasons in explanations], flagged, dtype=object
        )
        for rank in ranks
        for key, title in parts.items()
    }
    return pd.DataFrame(columns)
