"""A score that also knows a few labelled anomalies."""

from typing import Final

import torch
from torch import Tensor, nn

from flowgauge.models.table.density.codec import Cells
from flowgauge.models.table.scoring.features import arcsinh


class Forest(nn.Module):
    """Decision trees, whose nodes lie end to end. It gives each row the trees' mean share of anomalies.

    Node i sends a row on to `lefts[i]` if its cell in `columns[i]` is at most `cuts[i]`, and else to the
    node after that one. A leaf's cut is infinite and it leads to itself. A gap counts as the least value.
    """

    depth: Final[int] = 10

    def __init__(self, roots: Tensor, columns: Tensor, cuts: Tensor, lefts: Tensor, shares: Tensor) -> None:
        super().__init__()
        self.roots, self.columns, self.cuts = nn.Buffer(roots), nn.Buffer(columns), nn.Buffer(cuts)
        self.lefts, self.shares = nn.Buffer(lefts), nn.Buffer(shares)

    def forward(self, rows: Tensor) -> Tensor:
        nodes = self.roots.expand(rows.size(0), -1)
        for _ in range(self.depth):
            nodes = self.lefts[nodes] + (rows.gather(1, self.columns[nodes]) > self.cuts[nodes]).long()
        return self.shares[nodes].mean(1)


class LabelledScorer(nn.Module):
    """Raises the score of rows that resemble the labelled anomalies.

    The result is the larger of two scores, each 0 at the 99th percentile of normal rows. One mixes the forest
    with the unlabelled score. The other is the unlabelled score alone, which keeps other kinds of anomaly in
    view, and is steep so that it counts only near the top. The weights were chosen on 100 OddBench tables.
    """

    forest_weight: Final[float] = 2.0
    steepness: Final[float] = 4.0

    def __init__(
        self, unlabelled: nn.Module, forest: Forest, quantiles: Tensor, floor: Tensor, mixed_top: Tensor
    ) -> None:
        """`quantiles` are the normal rows' unlabelled scores at 50%, 90% and 99%, and must differ."""
        super().__init__()
        self.name, self.unlabelled = unlabelled.name, unlabelled
        self.forest, self.quantiles = forest, nn.Buffer(quantiles)
        self.floor, self.mixed_top = nn.Buffer(floor), nn.Buffer(mixed_top)

    def mixed(self, rows: Tensor, score: Tensor) -> Tensor:
        level = (score - self.quantiles[0]) / (self.quantiles[1] - self.quantiles[0])
        return arcsinh(level) + self.forest_weight * (self.forest(rows) + self.floor).log() - self.mixed_top

    def forward(self, rows: Tensor, cells: Cells, log_prob: Tensor, unseen: Tensor, far: Tensor) -> Tensor:
        score = self.unlabelled(rows, cells, log_prob, unseen, far)
        alone = self.steepness * (score - self.quantiles[2]) / (self.quantiles[2] - self.quantiles[1])
        return torch.maximum(self.mixed(rows, score), alone)
