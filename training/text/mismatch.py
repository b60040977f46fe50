"""Learn which of a table's columns go with a text, so that a row in which they disagree stands out."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from flowgauge.models.table.column import Column
from flowgauge.models.text.scorer import Mismatch, bins_of
from flowgauge.training.text.scorer import ABSENT, MOST_CLASSIFIED, fit_classifier

MOST_COLUMNS, MOST_CATEGORIES = 32, 255  # that are tried, which bounds the time
CUTS = (0.2, 0.4, 0.6, 0.8)  # the quantiles at which numbers are put in bins
LEAST_GAIN = 0.1  # nats that the text must tell of a cell, on rows that the classifier has not seen


def cross_fit_mismatch(
    embeddings: Tensor, cells: Tensor, columns: Sequence[Column], folds: np.ndarray
) -> tuple[Mismatch, np.ndarray] | None:
    """The module, and each row's mismatch under one fitted to the other folds. The rows must be shuffled."""
    tried = [at for at, column in enumerate(columns) if _may_go_with_text(column)][:MOST_COLUMNS]
    edges, first = {at: _edges(columns[at], cells[:, at].numpy()) for at in tried}, folds == folds[0]
    if not edges or first.all():
        return None
    trial = _fit(embeddings[~first], cells[~first], edges).by_column(embeddings[first], cells[first])
    edges = {at: edges[at] for at, gain in zip(edges, -trial.mean(0), strict=True) if gain > LEAST_GAIN}
    if not edges:
        return None
    scores = np.empty(len(folds))
    for own in (folds == fold for fold in np.unique(folds)):
        scores[own] = _fit(embeddings[~own], cells[~own], edges)(embeddings[own], cells[own]).numpy()
    return _fit(embeddings, cells, edges), scores


def _may_go_with_text(column: Column) -> bool:
    is_plain = column.kind in ("number", "category", "boolean") and not column.context
    return is_plain and len(column.categories) <= MOST_CATEGORIES


def _edges(column: Column, values: np.ndarray) -> list[float]:
    """Halfway between values, where rounding tips none."""
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    below = np.arange(len(distinct) - 1)
    if column.continuous and len(known):
        below = np.intersect1d(below, distinct.searchsorted(np.quantile(known, CUTS, method="lower")))
    return [-np.inf, *(distinct[below] / 2 + distinct[below + 1] / 2)]


def _fit(embeddings: Tensor, cells: Tensor, edges_by_column: dict[int, list[float]]) -> Mismatch:
    columns, most = torch.tensor(list(edges_by_column)), max(map(len, edges_by_column.values()))
    padded = [own + [np.inf] * (most - len(own)) for own in edges_by_column.values()]
    edges = torch.tensor(padded, dtype=torch.float64)
    points = normalize(embeddings[:MOST_CLASSIFIED], dim=1)
    bins, centre = bins_of(cells[:MOST_CLASSIFIED, columns], edges), points.mean(0)
    centred = normalize(points - centre, dim=1, eps=1e-3)
    log_shares = torch.full((len(columns), most + 1), ABSENT)
    weights = torch.zeros(len(centre), len(columns), most + 1)
    for index, own in enumerate(edges_by_column.values()):
        counts = bins[:, index].bincount(minlength=len(own) + 1) + 0.5
        log_shares[index, : len(counts)] = bias = (counts / counts.sum()).log()
        weights[:, index, : len(counts)] = fit_classifier(centred, bins[:, index], bias)
    return Mismatch(columns, edges, log_shares, centre, weights)
