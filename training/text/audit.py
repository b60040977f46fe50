"""Rank a file's own texts, from the most unusual, with scorers that never saw them."""

import numpy as np
import pandas as pd
import torch

from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.errors import InputError
from flowgauge.models.text.schema import TextSchema
from flowgauge.models.text.tokenizer import count_tokens
from flowgauge.training.data import TrainingData
from flowgauge.training.offline.audit import ranking
from flowgauge.training.offline.score import REASONS, quoted, reason_columns
from flowgauge.training.options import Options
from flowgauge.training.text.embedding import Embedder
from flowgauge.training.text.examples import check_count, read_all
from flowgauge.training.text.repeats import find_repeats
from flowgauge.training.text.scorer import ROWS_AT_ONCE, refit
from flowgauge.training.text.train import assign_folds, fit_scorer, kin


def audit_texts(data: TrainingData, options: Options, explained: int) -> pd.DataFrame:
    texts = read_all(data, options)
    if texts.table is not None or len(texts.names) > 1:
        raise InputError("audit takes either one column of texts or other columns; --ignore the rest")
    ((name, strings),) = texts.columns.items()
    repeats = find_repeats(strings)
    distinct, twins = np.unique(repeats.first, return_inverse=True)
    check_count(len(distinct))
    embedder, is_kept = Embedder(options), np.isin(distinct, repeats.kept(options.seed))
    embeddings, kept = embedder([strings[at] for at in distinct]), distinct[is_kept]
    references, others = embeddings[torch.from_numpy(is_kept)], embeddings[torch.from_numpy(~is_kept)]
    folds = assign_folds(len(kept), kin(references, texts.groups, kept), options.seed)
    scores = np.empty(len(distinct))
    scorer, scores[is_kept] = fit_scorer(references, folds, None, options)
    scores[~is_kept] = torch.cat([scorer(part) for part in others.split(ROWS_AT_ONCE)]).numpy()
    results = ranking(texts.positions, scores[twins])

    top = results.index[results["rank"] <= min(explained, len(kept) // 2)].tolist()
    is_kept[twins[top]] = False
    without_top = refit(scorer, embeddings[torch.from_numpy(is_kept)], options.seed)
    schema = TextSchema(embedder.tokenizer, name)
    engine = torch_engine(embedder.encoder.to(embedder.device), "forward", embedder.device, 0, count_tokens)

    def scores_of(tokens: np.ndarray) -> np.ndarray:
        return without_top(torch.from_numpy(engine.run(tokens)[0])).numpy()

    explanations = schema.explain(scores_of, embedder.tokenizer([strings[at] for at in top]), REASONS)
    return results.join(reason_columns(schema, quoted(schema, explanations, strings, top), top))
