"""Score files offline, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.model import Model
from flowgauge.training.files import Kind, read_batches
from flowgauge.training.image.files import read_images

FILE_KINDS: dict[str, Kind] = {
    "number": "number",
    "boolean": "number",
    "category": "text",
    "date": "datetime",
    "time_of_day": "datetime",
    "weekday": "datetime",
}
CELLS_PER_BATCH = 2_000_000
REASONS = 3


def file_kinds(model: Model) -> dict[str, Kind]:
    """How to read the model's columns, so that a batch's own content cannot change their meaning."""
    return {column.name: FILE_KINDS[column.kind] for column in model.schema.columns}


def read_rows(model: Model, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Each batch of the file as read, and as the model's rows."""
    if model.schema.kind == "image":
        yield from read_images(data, model.schema)
        return
    rows_before = 0
    for frame in read_batches(data, file_kinds(model), min(65_536, CELLS_PER_BATCH // model.schema.width)):
        yield frame, model.schema.from_frame(frame, rows_before)
        rows_before += len(frame)


def score_rows(
    model: Model, rows: np.ndarray, rate: float | None = None, explain: bool = False
) -> pd.DataFrame:
    """The four outputs. With `explain`, flagged rows also get their reasons."""
    rate = model.calibration.false_alarm_rate if rate is None else rate
    model.calibration.check_rate(rate)
    log_prob, score = model.evaluate(rows)
    p_value = model.calibration.p_values(score)
    results = pd.DataFrame(
        {"log_prob": log_prob, "score": score, "p_value": p_value, "is_ood": p_value <= rate}
    )
    return results.join(_reasons(model, rows, np.flatnonzero(p_value <= rate))) if explain else results


def score_file(
    model: Model, data: Path, rate: float | None = None, explain: bool = False
) -> Iterator[pd.DataFrame]:
    for frame, rows in read_rows(model, data):
        results = score_rows(model, rows, rate, explain)
        if model.schema.kind == "image" and "file" in frame:
            results["file"] = frame["file"].to_numpy()
        yield results


def _reasons(model: Model, rows: np.ndarray, flagged: np.ndarray) -> pd.DataFrame:
    parts = {"column": "reason_{}", "value": "value_{}", "expected": "expected_{}"}
    ranks = range(min(REASONS, model.schema.width))
    explanations = model.explain(rows[flagged], REASONS)
    columns = {
        title.format(rank + 1): pd.Series(
            [reasons[rank][key] for reasons in explanations], flagged, dtype=object
        )
        for rank in ranks
        for key, title in parts.items()
    }
    return pd.DataFrame(columns)
