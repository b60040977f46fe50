"""Rank a table's own rows, from the most unusual, with models that never saw them."""

import numpy as np
import pandas as pd

from flowgauge.models.schema import Reasons, above
from flowgauge.training.data import TrainingData
from flowgauge.training.offline.audit import ranking
from flowgauge.training.offline.score import REASONS, quoted, reason_columns
from flowgauge.training.options import Options
from flowgauge.training.table.selection.examples import Examples, drop_copies, read_examples
from flowgauge.training.table.selection.repeats import row_hashes
from flowgauge.training.table.selection.screening import Screening, screen

USUAL_SHARE = 0.9  # reasons mend a row until it scores below this share of the file's rows


def audit_table(data: TrainingData, options: Options, explained: int) -> pd.DataFrame:
    examples = read_examples(data.frame, options)
    distinct = drop_copies(examples)
    screening, twins = screen(distinct, options), _twins(examples, distinct)
    results = ranking(examples.positions, (screening.score + screening.suspicion)[twins])
    top = results.index[results["rank"] <= explained].tolist()
    schema, threshold = screening.fitter.schema, np.quantile(screening.score, USUAL_SHARE)
    explanations = [_reasons(screening, twins[index], threshold) for index in top]
    return results.join(reason_columns(schema, quoted(schema, explanations, data.frame, top), top))


def _twins(examples: Examples, distinct: Examples) -> np.ndarray:
    """For each row, the distinct row that stands for it: itself, or the first of which it is a copy."""
    if len(distinct) == len(examples):
        return np.arange(len(examples))
    hashes, kept = row_hashes(examples.without_times()[1]), np.isin(examples.positions, distinct.positions)
    first = pd.Series(np.arange(len(distinct))).groupby(hashes[kept]).first()
    return np.where(kept, kept.cumsum() - 1, first[hashes])


def _reasons(screening: Screening, index: int, threshold: float) -> Reasons:
    model, fitter = screening.models[screening.folds[index]], screening.fitter
    return fitter.schema.explain(above(model.scores, threshold), fitter.rows[[index]], REASONS)[0]
