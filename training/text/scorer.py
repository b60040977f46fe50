"""Fit the score of a text. Its constants were chosen by holding intents out of the training files of
CLINC150 and BANKING77; `benchmarks.text` judges them on the test files."""

import warnings
from collections.abc import Iterable

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from flowgauge.models.text.scorer import TextScorer

# Times the root of the number of texts. More neighbours blur small topics, and with fewer, a few stray texts
# in the training data make their like look normal.
NEIGHBOURS = 1 / 6
LEAST_LINKS = 6  # the fewest neighbours that a prototype averages
TOPIC_COUNTS = (0.5, 1, 2)  # times the root of the number of texts; one classifier for each
MOST_CLASSIFIED = 8000  # texts that a classifier is fitted to, which bounds the time
PENALTY = 0.025  # on the squared weights, against the summed loss
WEIGHTS, WEIGHTS_WITH_CLASSES = (1.0, 0.5, 0.5), (1.0, 0.5, 1.0)
LEAST_SPREADS = (1e-4, 1e-4, 0.05)  # so that a signal which hardly varies does not magnify rounding
ABSENT = -1e4  # the logit of a class that only fills up a tensor
ROWS_AT_ONCE = 1024


def cross_fit_scorer(
    embeddings: Tensor, folds: np.ndarray, classes: np.ndarray | None, seed: int, steps: Iterable[int]
) -> tuple[TextScorer, np.ndarray]:
    """The scorer of all the texts, and each text's score from a scorer of the other `folds`.

    `classes` are codes from 0, with -1 where unknown. `steps` counts through the folds' numbers.
    """
    points = normalize(embeddings, dim=1)
    order, signals = np.random.default_rng(seed).permutation(len(points)), torch.zeros(len(points), 4)

    def fit(numbers: np.ndarray) -> TextScorer:
        return _fit(points[numbers], None if classes is None else classes[numbers], len(points), seed)

    for fold in steps:
        scorer = fit(order[folds[order] != fold])
        parts = points[folds == fold].split(ROWS_AT_ONCE)
        signals[folds == fold] = torch.cat([scorer.signals(part) for part in parts])
    scorer, three = fit(order), signals[:, :3]
    scorer.usual.copy_(three.mean(0))
    gains = torch.tensor(WEIGHTS if classes is None else WEIGHTS_WITH_CLASSES)
    gains /= three.std(0).clamp(min=torch.tensor(LEAST_SPREADS))
    scorer.gains.copy_(gains / (three @ gains).std().clamp(min=0.5))
    return scorer, scorer.combine(signals).double().numpy()


def refit(like: TextScorer, embeddings: Tensor, seed: int) -> TextScorer:
    """A scorer of other texts, on the same scale."""
    points = normalize(embeddings[np.random.default_rng(seed).permutation(len(embeddings)).tolist()], dim=1)
    scorer = _fit(points, None, len(like.references), seed)
    scorer.usual, scorer.gains = like.usual, like.gains
    return scorer


def _fit(points: Tensor, classes: np.ndarray | None, texts: int, seed: int) -> TextScorer:
    """The points must be shuffled. The sizes follow from `texts`, so that folds score as the whole does."""
    neighbours = min(max(2, round(NEIGHBOURS * texts**0.5)), TextScorer.candidates, len(points))
    centre = points.mean(0)
    centred = normalize(points - centre, dim=1, eps=1e-3)
    average = _neighbour_average(centred, max(LEAST_LINKS, neighbours))
    if classes is None:
        smooth = normalize(torch.from_numpy(average @ (average @ (average @ centred.numpy()))), dim=1)
        sizes = [max(2, round(share * min(texts, MOST_CLASSIFIED) ** 0.5)) for share in TOPIC_COUNTS]
        labelings = [_clusters(smooth[:MOST_CLASSIFIED].numpy(), size, seed) for size in sizes]
    else:
        labelings = [classes]
    most = max(1, *(int(labels.max()) + 1 for labels in labelings))
    topics = torch.zeros(points.shape[1], len(labelings), most)
    bias = torch.full((len(labelings), most), ABSENT)
    for index, labels in enumerate(labelings):
        known, count = np.flatnonzero(labels >= 0)[:MOST_CLASSIFIED], max(1, int(labels.max()) + 1)
        bias[index, :count] = 0
        own = torch.tensor(labels[known])
        topics[:, index, :count] = fit_classifier(centred[known.tolist()], own, torch.zeros(count))
    prototypes = normalize(torch.from_numpy(average @ points.numpy()), dim=1)
    usual, gains = torch.zeros(3), torch.ones(3)
    return TextScorer(points, prototypes, torch.tensor(neighbours), centre, topics, bias, usual, gains)


def _neighbour_average(points: Tensor, links: int) -> "scipy.sparse.csr_array":
    """The matrix that averages each point with its nearest ones, and with those to which it is nearest."""
    count, links = len(points), min(links + 1, len(points))
    nearest = torch.cat([(part @ points.t()).topk(links)[1] for part in points.split(ROWS_AT_ONCE)]).numpy()
    ones, starts = np.ones(nearest.size, np.float32), np.arange(0, nearest.size + 1, links)
    graph = scipy.sparse.csr_array((ones, nearest.ravel(), starts), (count, count))
    graph = graph + graph.T
    return scipy.sparse.diags_array(1 / graph.sum(1)) @ graph


def _clusters(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans  # slow to import

    with warnings.catch_warnings(action="ignore"):  # of fewer distinct points than clusters
        return KMeans(min(count, len(points)), max_iter=15, random_state=seed % 2**32).fit_predict(points)


def fit_classifier(points: Tensor, labels: Tensor, bias: Tensor) -> Tensor:
    """The weights of a softmax regression with this fixed bias."""
    weights = torch.zeros(points.shape[1], len(bias), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=25, history_size=5, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = cross_entropy(points @ weights + bias, labels.long(), reduction="sum")
        total = total + PENALTY * weights.square().sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return weights.detach()
