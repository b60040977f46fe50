"""A row compared with normal rows: with its nearest ones, and with a few that stand for the bulk."""

import math
from typing import Final, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

CELL_BLOCK = 16  # a search of one cell is quickest if their number is a multiple of this
NARROW = 7  # columns; with more, the other layout timed quicker in ONNX Runtime


def squared_length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(1, True)


class Neighbourhood(NamedTuple):
    """Distances are squared, and [rows, 1]. Means favour the nearest references."""

    nearest: Tensor
    mean: Tensor  # in units of the references' own spacings
    core: Tensor  # to a reference, plus that reference's own remoteness: the least such sum
    residual: Tensor  # [rows, width]: from the row to the references' mean
    moments: Tensor  # [rows, width]: the mean squared offset to them along each axis
    ranks: Tensor  # [rows, width]: their mean ranks


class References(nn.Module):
    """Fitting rows, sorted into cells of one size. Only the cells with the nearest `centres` are searched.

    `positions` and `ranks` are [cells, size, width]. `remoteness`, `spacings` (the squared distance to a
    row's own neighbours) and `copies` (how often it came) are [cells, size]. A squared distance under
    `softening` gains little more weight. Of the `searched` cells, those in the last `fade` of the way from
    the nearest to the first that is left out count less and less, so the score does not jump where one cell
    takes the place of another. A single cell cannot fade, so it needs points in float64.
    """

    fades: Final[bool]
    is_narrow: Final[bool]

    def __init__(
        self,
        centres: Tensor,
        positions: Tensor,
        ranks: Tensor,
        remoteness: Tensor,
        spacings: Tensor,
        copies: Tensor,
        softening: Tensor,
        searched: Tensor,
        fade: Tensor,
    ) -> None:
        super().__init__()
        self.centres, self.positions, self.ranks = nn.Buffer(centres), nn.Buffer(positions), nn.Buffer(ranks)
        self.remoteness, self.spacings = nn.Buffer(remoteness), nn.Buffer(spacings)
        self.copies, self.softening = nn.Buffer(copies), nn.Buffer(softening)
        self.searched, self.fade = nn.Buffer(searched), nn.Buffer(fade)
        self.half_squares = nn.Buffer(-0.5 * centres.square().sum(1), persistent=False)
        self.count, self.size, width = int(searched), positions.shape[1], positions.shape[2]
        self.slots, self.fades, self.is_narrow = self.count * self.size, self.count > 1, width <= NARROW
        self.block = math.gcd(len(centres), CELL_BLOCK)
        self.blocks = len(centres) // self.block
        self.ones = nn.Buffer(torch.ones(1, width), persistent=False)
        self.spread = nn.Buffer(torch.eye(self.count).repeat_interleave(self.size, 1), persistent=False)

    def route(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The cells to search, and the share, above 0 and up to 1, by which each of their rows counts."""
        closeness = linear(points.to(self.centres.dtype), self.centres, self.half_squares)
        if not self.fades:
            # Engines find a largest value much quicker than its place, so that is sought on two short axes.
            grid = closeness.reshape(-1, self.blocks, self.block)
            return grid.amax(2).argmax(1, True) * self.block + grid.amax(1).argmax(1, True), self.fade
        closeness, cells = closeness.topk(self.count + 1)
        leads = (closeness[:, : self.count] - closeness[:, self.count :]).float() + 1e-12
        shares = (leads / (leads[:, :1] * self.fade)).clamp(1e-6, 1.0)
        return cells[:, : self.count], shares @ self.spread

    def forward(self, points: Tensor) -> Neighbourhood:
        cells, shares = self.route(points)
        offsets = self.offsets(points.float(), cells)
        squared = offsets * offsets
        distances = (
            (self.ones @ squared.flatten(1)).reshape(-1, self.slots) if self.is_narrow else squared.sum(2)
        )
        softened = distances + self.softening
        # Dividing by the share moves a fading reference away, even one that the row equals.
        faded = softened / shares
        least = faded.amin(1, True)
        weights = least / softened
        weights = weights * weights * shares * torch.embedding(self.copies, cells).flatten(1)
        weights = weights / weights.sum(1, True)
        spacing = (weights * torch.embedding(self.spacings, cells).flatten(1)).sum(1, True)
        remoteness = torch.embedding(self.remoteness, cells).flatten(1)
        return Neighbourhood(
            least,
            (weights * distances).sum(1, True) / spacing,
            (faded + remoteness / shares).amin(1, True),
            self.mean(offsets, weights),
            self.mean(squared, weights),
            self.mean(self.fetch(self.ranks, cells), weights),
        )

    # Engines are slow along an axis of a few numbers. So narrow vectors are laid out [width, rows, slots],
    # and others [rows, slots, width].

    def fetch(self, vectors: Tensor, cells: Tensor) -> Tensor:
        width = vectors.size(2)
        if self.is_narrow:
            return vectors.permute(2, 0, 1).index_select(1, cells.reshape(-1)).reshape(width, -1, self.slots)
        return torch.embedding(vectors.flatten(1), cells).reshape(-1, self.slots, width)

    def offsets(self, points: Tensor, cells: Tensor) -> Tensor:
        if self.is_narrow:
            return self.fetch(self.positions, cells) - points.t()[:, :, None]
        offsets = torch.embedding(self.positions.flatten(1), cells) - points.repeat(1, self.size)[:, None]
        return offsets.reshape(-1, self.slots, self.positions.size(2))

    def mean(self, vectors: Tensor, weights: Tensor) -> Tensor:
        return (vectors * weights).sum(2).t() if self.is_narrow else (weights[:, None] @ vectors).flatten(1)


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
