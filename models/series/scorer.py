"""The score of a window: how far its statistics lie from those of the training windows."""

from collections.abc import Mapping
from typing import Any, Final

import torch
from torch import Tensor
from torch.nn.functional import softplus

from flowgauge.models.series.fitted import Fitted
from flowgauge.models.series.statistics import Summary

# For each window length: the distance to the nearest training window, the surprise of all channels together,
# and then how far the worst single channel is off in each of the first three features.
VIEWS = ("neighbour", "surprise", "level", "error", "repeats")


class Neighbours(Fitted):
    """Compares a window with stored training windows of the same length, in the channels that it has."""

    medians: Tensor  # [features, channels, lengths]
    weights: Tensor  # the same shape
    references: Tensor  # [lengths, stored windows, features, channels], centred and weighted
    starts: Tensor

    def __init__(self, state: Mapping[str, Any]) -> None:
        super().__init__(state)
        lengths, stored = self.references.shape[:2]
        self.register_buffer("starts", torch.arange(lengths)[:, None] * stored, persistent=False)

    def forward(self, summary: Summary) -> tuple[Tensor, Tensor]:
        """The features less their medians, and the squared distance by channel, [rows, channels, lengths]."""
        centred = (summary.features - self.medians) * summary.valid
        queries = (centred * self.weights).permute(3, 0, 1, 2)
        valid = summary.valid.permute(3, 0, 1, 2)
        squares = (self.references * self.references).sum(2, keepdim=True)
        table = torch.cat([-2 * self.references, squares], 2).flatten(2).transpose(1, 2)
        nearest = (torch.cat([queries, valid], 2).flatten(2) @ table).argmin(2)
        # That product loses small distances to rounding, so the one that counts is worked out again.
        found = self.references.flatten(0, 1)[nearest + self.starts]
        gaps = (queries - found) * valid
        return centred, (gaps * gaps).sum(2).permute(1, 2, 0)


class Scorer(Fitted):
    """Every view is scaled by what it gave on stretches of training rows that its model had not seen.

    The score is the larger of two sums of the views. The lasting sum has all window lengths. The sudden sum
    has the row alone. Both are scaled so that an alarm starts near 1, but at different quantiles: training
    has few independent long windows, so the lasting sum must pass all of theirs, and the false-alarm rate is
    spent on single rows. Below its quantile the sudden sum fades fast, to leave the ranking alone.
    """

    name: Final[str] = "windows"
    fading: Final[float] = 12.0
    growth: Final[float] = 0.2
    least_square: Final[float] = 1e-4  # keeps the root of a distance near 0 from magnifying rounding

    spreads: Tensor  # [features, channels, lengths]
    typical: Tensor  # [views, lengths]
    widths: Tensor  # [views, lengths]
    shares: Tensor  # [views * lengths, 2]: each view's weight in the lasting and in the sudden sum

    def views(self, centred: Tensor, squares: Tensor, surprise: Tensor) -> Tensor:
        """[rows, views, lengths]"""
        together = torch.stack([(squares.sum(1) + self.least_square).sqrt(), surprise], 1)
        return torch.cat([together, (centred[:, :3].abs() / self.spreads[:3]).amax(2)], 1)

    def evidence(self, views: Tensor) -> Tensor:
        """Near 0 for a usual view, and growing ever more slowly, so that no one view drowns the rest."""
        excess = softplus(2 * (views - self.typical) / self.widths) / 2
        return (excess * excess + 1).log()

    def sums(self, views: Tensor) -> tuple[Tensor, Tensor]:
        lasting, sudden = (self.evidence(views).flatten(1) @ self.shares).unbind(1)
        return lasting, sudden.clamp(max=1.0) ** self.fading + self.growth * sudden.clamp(min=1.0).log()

    def forward(self, views: Tensor, novelties: Tensor) -> Tensor:
        """`novelties` counts the row's cells of a sort that training never showed."""
        lasting, sudden = self.sums(views)
        return torch.maximum(lasting, sudden) + 2 * novelties.clamp(max=1.0)
