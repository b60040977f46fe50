"""Rank a table's own rows, from the most unusual, with models that never saw them."""

from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.schema import Reasons, above
from flowgauge.training.offline.score import REASONS, reason_columns
from flowgauge.training.options import Options
from flowgauge.training.table.pipeline import PIPELINE
from flowgauge.training.table.selection.examples import Examples, drop_copies, read_examples
from flowgauge.training.table.selection.repeats import row_hashes
from flowgauge.training.table.selection.screening import Screening, screen

USUAL_SHARE = 0.9  # reasons mend a row until it scores below this share of the file's rows


def audit(data: Path | pd.DataFrame, options: Options, explained: int) -> pd.DataFrame:
    """Each row's number, score and rank, in the file's order. The `explained` highest get their reasons."""
    frame = PIPELINE.read(data, options)
    examples = read_examples(frame, options)
    distinct = drop_copies(examples)
    screening, twins = screen(distinct, options), _twins(examples, distinct)
    scores = (screening.score + screening.suspicion)[twins]
    results = pd.DataFrame({"row": examples.positions + 1, "score": scores})
    results["rank"] = results["score"].rank(method="first", ascending=False).astype(int)
    top = results.index[results["rank"] <= explained].tolist()
    schema, threshold = screening.fitter.schema, np.quantile(screening.score, USUAL_SHARE)
    explanations = [_reasons(screening, twins[index], threshold) for index in top]
    for reasons, sent in zip(explanations, schema.as_sent(frame, top), strict=True):
        schema.quote(reasons, sent)
    return results.join(reason_columns(schema, explanations, top))


def _twins(examples: Examples, distinct: Examples) -> np.ndarray:
    """For each row, the distinct row that stands for it: itself, or the first of which it is a copy."""
    if len(distinct) == len(examples):
        return np.arange(len(examples))
    hashes, kept = row_hashes(examples.without_times()[1]), np.isin(examples.positions, distinct.positions)
    first = pd.Series(np.arange(len(distinct))).groupby(hashes[kept]).first()
    return np.where(kept, kept.cumsum() - 1, first[hashes])


def _reasons(screening: Screening, index: int, threshold: float) -> Reasons:
    model, fitter = screening.models[screening.folds[index]], screening.fitter
    return fitter.schema.explain(above(model.evaluate, threshold), fitter.rows[[index]], REASONS)[0]
