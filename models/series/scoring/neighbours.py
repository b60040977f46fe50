"""Compare a window's statistics with those of the training windows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowgauge.models.layers.weights import derived
from flowgauge.models.series.fitted import Fitted
from flowgauge.models.series.scoring.statistics import Summary


class Comparison(NamedTuple):
    centred: Tensor  # [rows, features, channels, lengths]: the features less their medians; 0 where not valid
    squares: Tensor  # [rows, channels, lengths]: the squared distance to the nearest training window
    surprise: Tensor  # [rows, lengths], as in the summary
    imbalance: Tensor  # [rows, lengths]: the Mahalanobis distance of all the channels' levels


class Neighbours(Fitted):
    """Compares a window with stored training windows of the same length, in the channels that it has."""

    medians: Tensor  # [features, channels, lengths]
    compared: Tensor  # [lengths, chosen]: the features that count in the distance at each length
    weights: Tensor  # [lengths, 1, chosen, channels]
    references: Tensor  # [lengths, stored windows, chosen, channels], centred and weighted
    whitening: Tensor  # [lengths, channels, channels], of the levels

    def __init__(self, state: Mapping[str, Any]) -> None:
        super().__init__(state)
        lengths, stored = self.references.shape[:2]
        self.starts = derived(torch.arange(lengths)[:, None] * stored)
        places = torch.arange(self.medians.numel()).view_as(self.medians)
        self.places = derived(choose(places, self.compared))

    def forward(self, summary: Summary) -> Comparison:
        centred = (summary.features - self.medians) * summary.valid
        queries = centred.flatten(1)[:, self.places].transpose(0, 1) * self.weights
        valid = summary.valid.permute(3, 0, 1, 2)
        squares = (self.references * self.references).sum(2, keepdim=True)
        table = torch.cat([-2 * self.references, squares], 2).flatten(2).transpose(1, 2)
        nearest = (torch.cat([queries, valid], 2).flatten(2) @ table).argmin(2)
        # That product loses small distances to rounding, so the one that counts is worked out again.
        found = self.references.flatten(0, 1)[nearest + self.starts]
        gaps = (queries - found) * valid
        levels = centred[:, 0].permute(2, 0, 1) @ self.whitening
        imbalance = (levels * levels).sum(2).sqrt().transpose(0, 1)
        return Comparison(centred, (gaps * gaps).sum(2).permute(1, 2, 0), summary.surprise, imbalance)


def choose(features: Tensor, compared: Tensor) -> Tensor:
    """From [..., features, channels, lengths] to [lengths, ..., chosen, channels]."""
    return torch.stack([features[..., chosen, :, length] for length, chosen in enumerate(compared)])
