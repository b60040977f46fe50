"""Rank the data's own rows, from the most unusual, with models that never saw them."""

from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.pipeline import pipeline_for


def audit(data: Any, options: Options, explained: int) -> pd.DataFrame:
    """Each row's number, score and rank, in the file's order. The `explained` highest get their reasons."""
    source = TrainingData(data)
    if audit_own := pipeline_for(source, options).audit:
        return audit_own(source, options, explained)
    raise InputError("audit takes a table or texts; for other data, report.html lists the most unusual")


def ranking(positions: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    results = pd.DataFrame({"row": positions + 1, "score": scores})
    return results.assign(rank=results["score"].rank(method="first", ascending=False).astype(int))
