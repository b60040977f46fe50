"""The scorer of the series that were saved in format 2. It serves only to rebuild them from their weights."""

from typing import Final

import torch
from torch import Tensor
from torch.nn.functional import softplus

from flowgauge.models.series.fitted import Fitted
from flowgauge.models.series.scoring.neighbours import Comparison
from flowgauge.models.series.scoring.scorer import share_out


class Format2Scorer(Fitted):
    """The larger of a lasting and a sudden sum of the first five views."""

    name: Final[str] = "windows"

    spreads: Tensor
    typical: Tensor
    widths: Tensor
    shares: Tensor  # [views * lengths, 2]

    def evidence(self, found: Comparison) -> Tensor:
        together = torch.stack([(found.squares.sum(1) + 1e-4).sqrt(), found.surprise], 1)
        views = torch.cat([together, (found.centred[:, :3].abs() / self.spreads[:3]).amax(2)], 1)
        excess = softplus(2 * (views - self.typical) / self.widths) / 2
        return (excess * excess + 1).log().flatten(1)

    def sums(self, evidence: Tensor) -> tuple[Tensor, Tensor]:
        lasting, sudden = (evidence @ self.shares).split([1, 1], 1)
        return lasting, sudden.clamp(max=1.0) ** 12.0 + 0.2 * sudden.clamp(min=1.0).log()

    def forward(self, found: Comparison, novelties: Tensor) -> Tensor:
        lasting, sudden = self.sums(self.evidence(found))
        return torch.maximum(lasting, sudden)[:, 0] + 2 * novelties.clamp(max=1.0)

    def parts(self, found: Comparison) -> Tensor:
        evidence = self.evidence(found)
        lasting, sudden = self.sums(evidence)
        shares = torch.where(lasting > sudden, self.shares[:, 0], self.shares[:, 1])
        return share_out(torch.maximum(lasting, sudden), evidence * shares).unflatten(1, self.typical.shape)
