"""The score of a window: how far its statistics lie from those of the training windows."""

from typing import Final

import torch
from torch import Tensor
from torch.nn.functional import softplus

from flowgauge.models.series.fitted import Fitted
from flowgauge.models.series.scoring.neighbours import Comparison

# For each window length. `level`, `error`, `repeats` and `error size` are how far the worst single channel is
# off in that feature, and `change` is the mean over the channels. `Comparison` describes the other three.
VIEWS = ("neighbour", "surprise", "level", "error", "repeats", "imbalance", "error size", "change")


class Scorer(Fitted):
    """Every view is scaled by what it gave on stretches of training rows that its model had not seen.

    The score has two terms. The rank, below 1, orders rows by any sign of a fault, however slight. The alarm
    is near 0 until the evidence is beyond doubt, and then lifts the row over the threshold. They are apart
    because real series drift: what orders them best would also raise alarms for hours on end.

    There are two ways to an alarm. A sudden one looks at the row alone, and the false-alarm rate is spent on
    it. A lasting one looks at the longer windows. Training has few independent ones, so it must pass all of
    theirs by a margin, and it ends as soon as the short window looks usual again.
    """

    name: Final[str] = "rank and alarm"
    least_square: Final[float] = 1e-4  # keeps the root of a distance near 0 from magnifying rounding
    fading: Final[float] = 24.0  # below its limit, an alarm fades fast to leave the ranking alone
    growth: Final[float] = 0.2

    spreads: Tensor  # [features, channels, lengths]
    typical: Tensor  # [views, lengths]
    widths: Tensor  # [views, lengths]
    # Each view's weight in a sum, over the limit of that sum.
    rank_shares: Tensor  # [views * lengths, 1]
    alarm_shares: Tensor  # [views * lengths, 3]: sudden, lasting, and still going on

    def views(self, found: Comparison) -> Tensor:
        """[rows, views, lengths]"""
        sizes = found.centred / self.spreads
        views = [
            torch.stack([(found.squares.sum(1) + self.least_square).sqrt(), found.surprise], 1),
            sizes[:, :3].abs().amax(2),
            found.imbalance[:, None],
            sizes[:, -2:-1].amax(2),
            sizes[:, -1:].abs().mean(2),
        ]
        return torch.cat(views, 1)

    def evidence(self, views: Tensor, start: float) -> Tensor:
        """Near 0 until a view is `start` widths too high. It then grows ever more slowly, so that no one view
        drowns the rest. [rows, views * lengths]"""
        excess = softplus((views - (self.typical + start * self.widths)) * (2 / self.widths)) / 2
        return (excess * excess + 1).log().flatten(1)

    def sums(self, views: Tensor) -> tuple[Tensor, Tensor]:
        return self.evidence(views, 1.0) @ self.rank_shares, self.evidence(views, 0.0) @ self.alarm_shares

    def terms(self, rank: Tensor, alarms: Tensor) -> tuple[Tensor, Tensor]:
        sudden, lasting, ongoing = alarms.split([1, 1, 1], 1)
        alarm = torch.maximum(sudden, torch.minimum(lasting, ongoing))
        alarm = alarm.clamp(max=1.0) ** self.fading + self.growth * alarm.clamp(min=1.0).log()
        return rank / (rank + 1), alarm

    def forward(self, found: Comparison, novelties: Tensor) -> Tensor:
        """`novelties` counts the row's cells of a sort that training never showed."""
        rank, alarms = self.sums(self.views(found))
        rank, alarm = self.terms(rank, alarms)
        return (rank + alarm)[:, 0] + 2 * novelties.clamp(max=1.0)

    def parts(self, found: Comparison) -> Tensor:
        """What each view adds to the score, [rows, views, lengths]."""
        views = self.views(found)
        rank, alarms = self.sums(views)
        is_sudden = alarms[:, :1] > alarms[:, 1:].amin(1, keepdim=True)
        shares = torch.where(is_sudden, self.alarm_shares[:, 0], self.alarm_shares[:, 1])
        rank, alarm = self.terms(rank, alarms)
        parts = share_out(rank, self.evidence(views, 1.0) * self.rank_shares[:, 0])
        return (parts + share_out(alarm, self.evidence(views, 0.0) * shares)).view_as(views)


def share_out(totals: Tensor, weights: Tensor) -> Tensor:
    return weights * (totals / weights.sum(1, keepdim=True).clamp(min=1e-30))
