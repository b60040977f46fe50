"""A row compared with its nearest normal rows.

A flow is smooth, so it misses a row that falls in a small gap between normal ones. Neighbours see that.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowgauge.models.table.scoring.views import Views

NEIGHBOURS = 32
LANDMARKS = 256
NEAR_LANDMARKS = 16


class Local(NamedTuple):
    """A row against the weighted mean of its neighbours."""

    residual: Tensor  # [rows, features], robust
    rank_residual: Tensor  # [rows]: the length of the same in ranks
    distance: Tensor  # [rows]: the mean city-block distance to the neighbours, plain
    remoteness: Tensor  # [rows]: the root mean square distance to the nearest landmarks


def position(views: Views) -> Tensor:
    """Where neighbours are sought."""
    return views.robust + views.ranks


def length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(1).sqrt()


class References(nn.Module):
    """A capped number of fitting rows, and a few landmarks that follow the bulk of the data.

    `softening` is a usual squared distance to a nearest neighbour; closer ones gain little more weight.
    """

    def __init__(
        self, positions: Tensor, ranks: Tensor, plain: Tensor, landmarks: Tensor, softening: Tensor
    ) -> None:
        super().__init__()
        self.positions, self.ranks, self.plain = nn.Buffer(positions), nn.Buffer(ranks), nn.Buffer(plain)
        self.landmarks, self.softening = nn.Buffer(landmarks), nn.Buffer(softening)
        self.half_squares = nn.Buffer(-0.5 * positions.square().sum(1), persistent=False)
        self.landmark_squares = nn.Buffer(landmarks.square().sum(1), persistent=False)
        # One short of all, so that fitting can leave a row's own copy out.
        self.count = max(1, min(NEIGHBOURS, len(positions) - 1))
        self.landmark_count = max(1, min(NEAR_LANDMARKS, len(landmarks) // 4))

    def closeness(self, points: Tensor) -> Tensor:
        """[rows, references], in the order of the distances but too roughly rounded to stand for them."""
        return nn.functional.linear(points, self.positions, self.half_squares)

    def forward(self, views: Views) -> Local:
        points = position(views)
        return self.compare(views, points, self.closeness(points))

    def compare(self, views: Views, points: Tensor, closeness: Tensor) -> Local:
        nearest = closeness.topk(self.count, sorted=False)[1]
        offsets = torch.embedding(self.positions, nearest) - points[:, None]
        squares = (offsets * offsets).sum(2)
        # The farthest neighbour weighs next to nothing, so the score does not jump when rounding swaps it.
        edge = squares.amax(1, keepdim=True) * 1.00001 + 1e-9
        weights = (edge - squares) / (squares + self.softening)
        weights = weights / weights.sum(1, keepdim=True)
        shift = (weights[:, None] @ offsets).flatten(1)
        rank_shift = (weights[:, None] @ torch.embedding(self.ranks, nearest)).flatten(1) - views.ranks
        distances = (torch.embedding(self.plain, nearest) - views.plain[:, None]).abs().sum(2)
        return Local(
            shift - rank_shift, length(rank_shift), (weights * distances).sum(1), self.remoteness(points)
        )

    def remoteness(self, points: Tensor) -> Tensor:
        partial = nn.functional.linear(-2 * points, self.landmarks, self.landmark_squares)
        near = partial.topk(self.landmark_count, largest=False, sorted=False)[0].mean(1)
        # The constant keeps the root away from 0, where it would magnify rounding.
        return ((near + (points * points).sum(1)).clamp(min=0.0) + 0.25).sqrt()


class Whitening(nn.Module):
    """The Mahalanobis length, up to a factor: a vector is shortened along each of the usual `directions`."""

    def __init__(self, directions: Tensor, cuts: Tensor) -> None:
        super().__init__()
        self.directions, self.cuts = nn.Buffer(directions), nn.Buffer(cuts)

    def forward(self, vectors: Tensor) -> Tensor:
        return length(vectors - (vectors @ self.directions * self.cuts) @ self.directions.t())
