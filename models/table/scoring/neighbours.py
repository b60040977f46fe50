"""A row compared with normal rows: with its nearest ones, and with a few that stand for the bulk."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def squared_length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(1, True)


class Neighbourhood(NamedTuple):
    """Distances are squared, and [rows, 1]. Means favour the nearest references."""

    nearest: Tensor
    mean: Tensor
    core: Tensor  # to a reference, plus that reference's own remoteness: the least such sum
    residual: Tensor  # [rows, width]: from the row to the references' mean
    moments: Tensor  # [rows, width]: the mean squared offset to them along each axis
    ranks: Tensor  # [rows, width]: their mean ranks


class References(nn.Module):
    """Fitting rows, sorted into cells of one size. Only the cells with the nearest `centres` are searched.

    `positions` and `ranks` are [cells, size, width]. `remoteness` and `copies`, how often each row came, are
    [cells, size]. A squared distance under `softening` gains little more weight. Of the `searched` cells,
    those in the last `fade` of the way from the nearest to the first that is left out count less and less,
    so the score does not jump where one cell takes the place of another.
    """

    def __init__(
        self,
        centres: Tensor,
        positions: Tensor,
        ranks: Tensor,
        remoteness: Tensor,
        copies: Tensor,
        softening: Tensor,
        searched: Tensor,
        fade: Tensor,
    ) -> None:
        super().__init__()
        self.centres, self.positions, self.ranks = nn.Buffer(centres), nn.Buffer(positions), nn.Buffer(ranks)
        self.remoteness, self.softening = nn.Buffer(remoteness), nn.Buffer(softening)
        self.copies, self.searched, self.fade = nn.Buffer(copies), nn.Buffer(searched), nn.Buffer(fade)
        self.half_squares = nn.Buffer(-0.5 * centres.square().sum(1), persistent=False)
        self.count, self.size, self.width = int(searched), positions.shape[1], positions.shape[2]
        self.slots, self.rank_width = self.count * self.size, ranks.shape[2]
        self.spread = nn.Buffer(torch.eye(self.count).repeat_interleave(self.size, 1), persistent=False)

    def route(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The cells to search, and the share, above 0 and up to 1, by which each of their rows counts."""
        closeness = linear(points.to(self.centres.dtype), self.centres, self.half_squares)
        closeness, cells = closeness.topk(self.count + 1)
        leads = (closeness[:, : self.count] - closeness[:, self.count :]).float() + 1e-12
        shares = (leads / (leads[:, :1] * self.fade)).clamp(1e-6, 1.0)
        return cells[:, : self.count], shares @ self.spread

    def forward(self, points: Tensor) -> Neighbourhood:
        cells, shares = self.route(points)
        # Broadcasting is slow over a few columns, so the row is first repeated to the length of a cell.
        offsets = torch.embedding(self.positions.flatten(1), cells) - points.repeat(1, self.size)[:, None]
        offsets = offsets.reshape(-1, self.slots, self.width)
        squared = offsets * offsets
        distances = squared.sum(2)
        softened = distances + self.softening
        # Dividing by the share moves a fading reference away, even one that the row equals.
        faded = softened / shares
        least = faded.amin(1, True)
        weights = least / softened
        weights = weights * weights * shares * torch.embedding(self.copies, cells).flatten(1)
        weights = (weights / weights.sum(1, True))[:, None]
        moments = (weights @ squared).flatten(1)
        remoteness = torch.embedding(self.remoteness, cells).flatten(1)
        ranks = torch.embedding(self.ranks.flatten(1), cells).reshape(-1, self.slots, self.rank_width)
        return Neighbourhood(
            least,
            moments.sum(1, True),
            (faded + remoteness / shares).amin(1, True),
            (weights @ offsets).flatten(1),
            moments,
            (weights @ ranks).flatten(1),
        )


class Landmarks(nn.Module):
    """The squared distance to the nearest row of a small random sample, as a mean over several samples.

    The samples come from the dense bulk, so the rows of a small group are remote even if some were among the
    fitting rows. `samples` is [samples, rows, width], in the space where `metric` takes the rows.
    """

    def __init__(self, samples: Tensor, metric: Tensor) -> None:
        super().__init__()
        self.samples, self.metric = nn.Buffer(samples), nn.Buffer(metric)
        self.count, self.size = samples.shape[:2]
        rows = samples.transpose(0, 1).flatten(0, 1)
        self.weight = nn.Buffer(-2 * rows, persistent=False)
        self.bias = nn.Buffer(rows.square().sum(1), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        points = values @ self.metric
        partial = linear(points, self.weight, self.bias).reshape(-1, self.size, self.count)
        return partial.amin(1).mean(1, True) + squared_length(points)
