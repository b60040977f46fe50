"""Learn what the labelled anomalies look like, from a forest of small, extremely randomised trees."""

from typing import Any

import numpy as np
import torch
from torch import nn

from flowgauge.models.table.scoring.labelled import Forest, LabelledScorer

# Chosen on 100 OddBench tables with ten labels each. Trees that see few normal rows draw wide regions around
# the anomalies, which beat tight ones.
TREES = 100
LEAST_NORMAL_ROWS = 64  # for each tree
NORMAL_ROWS_PER_ANOMALY = 6
MOST_ANOMALIES = 200  # for each tree
LEAST_FLOOR = 0.02


def fit_labelled_scorer(
    unlabelled: nn.Module,
    normal: np.ndarray,
    anomalies: np.ndarray,
    unseen: np.ndarray,
    unseen_scores: np.ndarray,
    seed: int,
) -> LabelledScorer:
    """`unseen` are further normal rows, with their scores from `unlabelled`, which was fitted to `normal`."""
    forest, rows = _fit_forest(normal, anomalies, seed), torch.tensor(unseen)
    quantiles = np.quantile(unseen_scores, [0.5, 0.9, 0.99])
    # Where scores tie, a small step keeps the quantiles apart without magnifying rounding too far.
    quantiles = quantiles[0] + np.r_[0, np.diff(quantiles).clip(min=0.05).cumsum()]
    floor = LEAST_FLOOR + forest(rows).mean() / 2
    known = LabelledScorer(unlabelled, forest, torch.tensor(quantiles), floor, torch.zeros_like(floor))
    known.mixed_top.copy_(known.mixed(rows, torch.tensor(unseen_scores)).quantile(0.99))
    return known


def _fit_forest(normal: np.ndarray, anomalies: np.ndarray, seed: int) -> Forest:
    from sklearn.tree import ExtraTreeClassifier  # slow to import, and seldom needed

    random = np.random.default_rng(seed)
    count = min(len(anomalies), MOST_ANOMALIES)
    size = max(LEAST_NORMAL_ROWS, NORMAL_ROWS_PER_ANOMALY * count)
    nodes: list[list[float]] = []
    roots = []
    for _ in range(TREES):
        rows = np.vstack([random.choice(normal, size), random.choice(anomalies, count, replace=False)])
        rows[np.isnan(rows)] = -np.inf
        ordered = np.sort(rows, axis=0)
        # Cuts are drawn evenly among the ranks, which a long tail cannot stretch.
        ranks = np.stack([column.searchsorted(own) for column, own in zip(ordered.T, rows.T, strict=True)], 1)
        tree = ExtraTreeClassifier(
            max_features=0.5, max_depth=Forest.depth, random_state=random.integers(2**31)
        )
        roots.append(len(nodes))
        _append_nodes(nodes, tree.fit(ranks, np.arange(len(rows)) >= size).tree_, ordered, random)
    columns, cuts, lefts, shares = torch.tensor(nodes, dtype=torch.float64).T.contiguous()
    return Forest(torch.tensor(roots), columns.long(), cuts, lefts.long(), shares)


def _append_nodes(
    nodes: list[list[float]], tree: Any, ordered: np.ndarray, random: np.random.Generator
) -> None:
    """The tree's nodes breadth first, so that siblings lie side by side, with cuts in the columns' units."""
    start, queue = len(nodes), [0]
    for node in queue:
        share = tree.value[node, 0, 1]
        if tree.children_left[node] < 0:
            nodes.append([0, np.inf, len(nodes), share])
            continue
        values = ordered[:, tree.feature[node]]
        below = values[int(tree.threshold[node])]
        above = values[values.searchsorted(below, "right")]
        # Never on a value, which float32 could move to the other side.
        cut = below + (above - below) * random.uniform(0.1, 0.9) if np.isfinite(below) else -np.inf
        nodes.append([tree.feature[node], cut, start + len(queue), share])
        queue += [tree.children_left[node], tree.children_right[node]]
