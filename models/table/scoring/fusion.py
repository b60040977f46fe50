"""The default scorer: several measures of strangeness on one scale, of which the largest counts most."""

from typing import Final

import torch
from torch import Tensor, nn

from flowgauge.models.table.density.codec import Cells
from flowgauge.models.table.scoring.likelihood import UNSEEN_PENALTY
from flowgauge.models.table.scoring.neighbours import References, Whitening
from flowgauge.models.table.scoring.relations import Relations
from flowgauge.models.table.scoring.views import Features, Ranges, Scales

PARTS = ("residual", "rank_residual", "distance", "remoteness", "rarity", "surprise", "overshoot")


def surprise(cells: Cells, log_prob: Tensor) -> Tensor:
    """The negative log-density of the standardised row, which does not depend on the columns' units."""
    return cells.log_jacobian - log_prob


class Fusion(nn.Module):
    """A soft maximum of the parts' logarithms, each scaled so that normal rows score alike on all."""

    sharpness: Final[float] = 4.0

    def __init__(
        self, origins: Tensor, floors: Tensor, middles: Tensor, gains: Tensor, offsets: Tensor, caps: Tensor
    ) -> None:
        super().__init__()
        self.origins, self.floors, self.middles = nn.Buffer(origins), nn.Buffer(floors), nn.Buffer(middles)
        self.gains, self.offsets, self.caps = nn.Buffer(gains), nn.Buffer(offsets), nn.Buffer(caps)

    def forward(self, parts: Tensor) -> Tensor:
        ratios = ((parts - self.origins).clamp(min=0.0) + self.floors) / self.middles
        levels = ratios.log() * self.gains + self.offsets
        return (torch.minimum(levels, self.caps) * self.sharpness).logsumexp(1) / self.sharpness


class SparseColumns(nn.Module):
    """Takes new numbers in `columns` off the count of unseen cells. `outcomes` are their known values."""

    active: Final[bool]

    def __init__(self, columns: Tensor, outcomes: Tensor) -> None:
        super().__init__()
        self.columns, self.outcomes = nn.Buffer(columns), nn.Buffer(outcomes)
        self.active = len(columns) > 0

    def forward(self, rows: Tensor, states: Tensor | None, unseen: Tensor) -> Tensor:
        if not self.active or states is None:
            return unseen
        numbers = (~rows.index_select(1, self.columns).isnan()).float().sum(1)
        return unseen - numbers + states.index_select(1, self.outcomes).sum(1)


class FusedScorer(nn.Module):
    """It keeps the contract of `LikelihoodScorer`."""

    name = "fused"
    unseen_penalty: Final[float] = UNSEEN_PENALTY

    def __init__(
        self,
        features: Features,
        scales: Scales,
        ranges: Ranges,
        references: References,
        whitening: Whitening,
        fusion: Fusion,
        sparse_columns: SparseColumns,
        relations: Relations | None,
    ) -> None:
        super().__init__()
        self.features, self.scales, self.ranges, self.references = features, scales, ranges, references
        self.whitening, self.fusion, self.relations = whitening, fusion, relations
        self.sparse_columns = sparse_columns

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "FusedScorer":
        def tensors(part: str) -> dict[str, Tensor]:
            places = {key: key.rpartition(".") for key in state}
            return {name: state[key] for key, (owner, _, name) in places.items() if owner == part}

        relations = None
        if own := tensors("relations"):
            relations = Relations(**own, ranges=Ranges(**tensors("relations.ranges")))
        return cls(
            Features(**tensors("features")),
            Scales(**tensors("scales")),
            Ranges(**tensors("ranges")),
            References(**tensors("references")),
            Whitening(**tensors("whitening")),
            Fusion(**tensors("fusion")),
            SparseColumns(**tensors("sparse_columns")),
            relations,
        )

    def parts(self, rows: Tensor, cells: Cells, log_prob: Tensor) -> Tensor:
        """[rows, PARTS]"""
        views = self.scales(self.features(rows))
        local = self.references(views)
        nearby = [self.whitening(local.residual), local.rank_residual, local.distance, local.remoteness]
        overshoot = self.ranges(views.robust)
        if self.relations is not None:
            overshoot = torch.maximum(overshoot, self.relations(rows))
        overall = [views.rarity, surprise(cells, log_prob), overshoot]
        return torch.stack(nearby + overall, 1)

    def forward(self, rows: Tensor, cells: Cells, log_prob: Tensor, unseen: Tensor) -> Tensor:
        penalty = self.sparse_columns(rows, cells.states, unseen).double() * self.unseen_penalty
        return self.fusion(self.parts(rows, cells, log_prob)).double() + penalty
