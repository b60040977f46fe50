"""The scorers of format 1. Saved versions run their own copies; only `rebuild` needs these."""

from typing import Any, Final

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from flowgauge.models.table.density.codec import Cells
from flowgauge.models.table.scoring.features import Features, Ranges, arcsinh
from flowgauge.models.table.scoring.state import tensors_of


def scorer(name: str, state: dict[str, Tensor]) -> nn.Module | None:
    """The scorer that was saved with this name and state, if it is of format 1."""
    if name == FusedScorer.name:
        return FusedScorer(state)
    return None if state else PenalisedLikelihood()


def _holding(tensors: dict[str, Tensor]) -> Any:
    holder = nn.Module()
    for name, tensor in tensors.items():
        holder.register_buffer(name, tensor)
    return holder


def _length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(1).sqrt()


class PenalisedLikelihood(nn.Module):
    name = "likelihood"

    def forward(self, rows: Tensor, cells: Cells, log_prob: Tensor, unseen: Tensor, far: Tensor) -> Tensor:
        return unseen.double() * 1e7 - log_prob.double() + far.double() * 1e12


class FusedScorer(nn.Module):
    """A soft maximum of seven hand-set parts, with the same penalties."""

    name = "fused"
    pardons: Final[bool]

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.features = Features(**tensors_of(state, "features"))
        self.ranges = Ranges(**tensors_of(state, "ranges"))
        self.scales = _holding(tensors_of(state, "scales"))
        self.references = _holding(tensors_of(state, "references"))
        self.whitening = _holding(tensors_of(state, "whitening"))
        self.fusion = _holding(tensors_of(state, "fusion"))
        self.sparse_columns = _holding(tensors_of(state, "sparse_columns"))
        self.relations = _Relations(state) if "relations.weights" in state else None
        self.pardons = len(self.sparse_columns.columns) > 0
        self.neighbours = max(1, min(32, len(self.references.positions) - 1))
        self.landmarks = max(1, min(16, len(self.references.landmarks) // 4))
        curves = self.scales.curves
        slopes = curves.diff(dim=1, append=curves[:, -1:])
        self.segments = nn.Buffer(torch.cat([curves, slopes], 2).flatten(0, 1), persistent=False)
        self.starts = nn.Buffer(torch.arange(len(curves)) * curves.shape[1], persistent=False)

    def forward(self, rows: Tensor, cells: Cells, log_prob: Tensor, unseen: Tensor, far: Tensor) -> Tensor:
        features = self.features(rows)
        robust = (arcsinh(features) - self.scales.arcsinh_mean) * self.scales.arcsinh_gain
        place = (robust.clamp(-8.0, 8.0) + 8.0) / 0.1
        segments = torch.embedding(self.segments, place.floor().long() + self.starts)
        ranks, surprisals = (
            segments[:, :, :2] + segments[:, :, 2:] * (place - place.floor())[:, :, None]
        ).unbind(2)
        overshoot = self.ranges(robust)
        if self.relations is not None:
            overshoot = torch.maximum(overshoot, self.relations(rows))
        parts = self.nearby(robust + ranks, ranks, features * self.scales.plain_gain)
        parts += [surprisals.sum(1), cells.log_jacobian - log_prob, overshoot]
        ratios = (
            (torch.stack(parts, 1) - self.fusion.origins).clamp(min=0.0) + self.fusion.floors
        ) / self.fusion.middles
        levels = torch.minimum(ratios.log() * self.fusion.gains + self.fusion.offsets, self.fusion.caps)
        states = cells.states
        if self.pardons and states is not None:
            numbers = (~rows.index_select(1, self.sparse_columns.columns).isnan()).float().sum(1)
            unseen = unseen - numbers + states.index_select(1, self.sparse_columns.outcomes).sum(1)
        return ((levels * 4.0).logsumexp(1) / 4.0).double() + unseen.double() * 1e7 + far.double() * 1e12

    def nearby(self, points: Tensor, ranks: Tensor, plain: Tensor) -> list[Tensor]:
        positions, landmarks = self.references.positions, self.references.landmarks
        closeness = linear(points, positions, -0.5 * positions.square().sum(1))
        nearest = closeness.topk(self.neighbours, sorted=False)[1]
        offsets = torch.embedding(positions, nearest) - points[:, None]
        squares = (offsets * offsets).sum(2)
        edge = squares.amax(1, keepdim=True) * 1.00001 + 1e-9
        weights = (edge - squares) / (squares + self.references.softening)
        weights = weights / weights.sum(1, keepdim=True)
        rank_shift = (weights[:, None] @ torch.embedding(self.references.ranks, nearest)).flatten(1) - ranks
        residual = (weights[:, None] @ offsets).flatten(1) - rank_shift
        directions = self.whitening.directions
        whitened = residual - (residual @ directions * self.whitening.cuts) @ directions.t()
        distances = (torch.embedding(self.references.plain, nearest) - plain[:, None]).abs().sum(2)
        partial = linear(-2 * points, landmarks, landmarks.square().sum(1))
        near = partial.topk(self.landmarks, largest=False, sorted=False)[0].mean(1)
        remoteness = ((near + (points * points).sum(1)).clamp(min=0.0) + 0.25).sqrt()
        return [_length(whitened), _length(rank_shift), (weights * distances).sum(1), remoteness]


class _Relations(nn.Module):
    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.columns, self.mean, self.gain, self.weights = (
            nn.Buffer(state[f"relations.{name}"]) for name in ("columns", "mean", "gain", "weights")
        )
        self.ranges = Ranges(**tensors_of(state, "relations.ranges"))

    def forward(self, rows: Tensor) -> Tensor:
        slacks = (((rows.index_select(1, self.columns) - self.mean) * self.gain) @ self.weights).float()
        return self.ranges(torch.where(slacks.isnan(), 0.0, slacks).clamp(-1e9, 1e9))
