"""Fit the metric, the references and the landmarks that rows are compared with."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowgauge.models.table.scoring.neighbours import CELL_BLOCK, Landmarks, References

MAX_REFERENCES = 8192
MAX_EMBEDDING_REFERENCES = 16_384
LEAST_REFERENCES = 1024
MAX_REFERENCE_CELLS = 6_000_000  # references times their width
# On the ADBench tables, searching twice as many cells detected no more.
CELL_ROWS, CELL_FILL, SEARCHED_CELLS = 24, 0.75, 3
LEAST_ROWS_FOR_CELLS = 400
# Up to this width, one cell that overlaps others detected as much as three on OddBench and ADBench.
ONE_CELL_WIDTH, ONE_CELL_ROWS = 4, 48
SPACING_NEIGHBOURS, LEAST_SPACING = 4, 0.3  # the latter as a share of the usual squared distance
NEIGHBOURS = 32  # where each row is a cell of its own
COSINE_NEIGHBOURS = 12  # on sentence embeddings, CLINC150 favours fewer and BANKING77 more
# Chosen on the ADBench tables with 2% anomalies in training. Peeling off more, or less, detected fewer.
BULK_ROWS, BULK_NEIGHBOURS, PEELED = 768, 0.03, (0.05, 0.12, 0.22)
SAMPLES, SAMPLE_ROWS = 4, 80
METRIC_ROWS, METRIC_NEIGHBOURS = 1024, 8


def whitening_of(vectors: Tensor, ridge: float, strength: float = 1.0) -> Tensor:
    """The symmetric matrix that makes `vectors` about as long in every direction, to the power `strength`."""
    count, width = vectors.shape
    _, singular, directions = torch.linalg.svd(vectors.double(), full_matrices=False)
    variances = singular.square() / (singular.square().sum() / width + 1e-30)
    # The fewer rows there are for each column, the less their covariance is trusted.
    ridge += width / count
    cuts = 1 - (ridge / (variances + ridge)) ** (strength / 2)
    return ((torch.eye(width) - directions.T * cuts @ directions) * (1 + 1 / ridge) ** (strength / 2)).float()


def triangular(matrix: Tensor) -> Tensor:
    """A matrix that gives vectors the same lengths. Half of it is zeros, which compiled code skips."""
    return torch.linalg.qr(matrix.double().T, mode="r").R.T.float().contiguous()


def fit_metric(points: Tensor, groups: Tensor) -> Tensor:
    """Stretches the directions in which neighbours hardly differ, half of the way to whitening them."""
    others = points[:MAX_REFERENCES]
    distances = torch.cdist(points[:METRIC_ROWS], others)
    distances.masked_fill_(groups[:METRIC_ROWS, None] == groups[:MAX_REFERENCES], torch.inf)
    nearest = distances.topk(min(METRIC_NEIGHBOURS, len(others) - 1), largest=False).indices
    offsets = others[nearest] - points[:METRIC_ROWS, None]
    return whitening_of(offsets.flatten(0, 1), 0.02 + 0.9 * points.shape[1] / len(offsets), strength=0.5)


def find_bulk(points: Tensor) -> Tensor:
    """The numbers of the first rows that are left when those in the thinnest places are peeled off, in steps.

    A group of anomalies loses its edge first, and then has too few rows to hold on to the others.
    """
    points = points[:BULK_ROWS]
    distances = torch.cdist(points, points).fill_diagonal_(1e30).numpy()
    count, kept = max(1, int(len(points) * BULK_NEIGHBOURS)), np.ones(len(points), dtype=bool)
    for share in PEELED:
        reach = np.sort(distances[:, kept])[:, count // 2 : count].mean(1)
        kept = reach <= np.quantile(reach, 1 - share, method="higher")
    return torch.tensor(np.flatnonzero(kept))


def fit_landmarks(points: Tensor, metric: Tensor) -> Landmarks:
    size = max(1, min(SAMPLE_ROWS, len(points) // 2))
    return Landmarks(points[torch.arange(SAMPLES * size) % len(points)].reshape(SAMPLES, size, -1), metric)


def fit_references(
    points: Tensor, ranks: Tensor, remoteness: Tensor, distinct: int, embedding: bool, cosine: bool, seed: int
) -> References:
    """From the first distinct rows. The nearest cells of an embedding often miss its neighbours.

    The whole table's `distinct` rows decide whether cells are searched, so that its folds search alike.
    """
    most = MAX_EMBEDDING_REFERENCES if embedding else MAX_REFERENCES
    most = min(most, max(LEAST_REFERENCES, MAX_REFERENCE_CELLS // points.shape[1]))
    kinds = pd.factorize(np.array([row.tobytes() for row in points.numpy()], dtype=object))[0]
    kept = torch.tensor(np.unique(kinds, return_index=True)[1][:most]).repeat(1 if kinds.any() else 2)
    positions, copies = points[kept], torch.tensor(np.bincount(kinds)[kinds[kept]]).float()

    nearest = torch.cdist(positions[:256].double(), positions.double()).topk(2, largest=False).values[:, 1]
    usual = (nearest.square().clamp(max=nearest.square().quantile(0.9)).mean().float() + 1e-3).reshape(1)
    if embedding or distinct < LEAST_ROWS_FOR_CELLS:
        centres, members = positions, torch.arange(len(kept))[:, None]
        searched = COSINE_NEIGHBOURS if cosine else NEIGHBOURS
    elif points.shape[1] <= ONE_CELL_WIDTH:
        (centres, members), searched = _cells(positions, ONE_CELL_ROWS), 1
        filled = torch.arange(len(centres) + -len(centres) % CELL_BLOCK) % len(centres)
        centres, members = centres[filled], members[filled]
    else:
        (centres, members), searched = _cells(positions, CELL_ROWS), SEARCHED_CELLS
    spacings = torch.ones(len(kept)) if embedding else _spacings(positions, members) / usual + LEAST_SPACING
    if not embedding:
        # Whole numbers put many centres at exactly one distance, where rounding would choose among them.
        jitter = torch.randn(centres.shape, generator=torch.Generator().manual_seed(seed))
        centres = (centres + jitter * 0.05 * (usual / points.shape[1]).sqrt()).double()
    return References(
        centres,
        positions[members],
        ranks[kept][members],
        remoteness[kept][members, 0],
        spacings[members],
        copies[members],
        softening=usual * (100 if cosine else 2 if embedding else 0.05),
        searched=torch.tensor(min(searched, len(centres) - 1)),
        fade=torch.tensor([1.0 if embedding or searched == 1 else 0.25]),
    )


def _spacings(positions: Tensor, members: Tensor) -> Tensor:
    """Each row's mean squared distance to its nearest others, in the cell where that is least."""
    members = members.T if members.shape[1] == 1 else members
    together = positions[members] - positions[members[:, :1]]
    squares = torch.cdist(together, together).square().numpy()
    spacings = torch.tensor(np.sort(squares)[..., 1 : 1 + SPACING_NEIGHBOURS].mean(2))
    return torch.full((len(positions),), torch.inf).scatter_reduce(
        0, members.flatten(), spacings.flatten(), "amin"
    )


def _cells(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The centres and members of cells: k-means, then any cell that is too large cut in two.

    A cell with room to spare also takes the nearest rows of other cells.
    """
    centres = positions[: int(len(positions) / CELL_ROWS / CELL_FILL)]
    for _ in range(4):
        owners = torch.cdist(positions, centres).argmin(1).unique(return_inverse=True)[1]
        sizes = owners.bincount()
        centres = (
            torch.zeros(len(sizes), positions.shape[1]).index_add_(0, owners, positions) / sizes[:, None]
        )

    points, cells = positions.numpy(), []
    pending = np.split(owners.argsort(stable=True).numpy(), sizes.cumsum(0)[:-1].numpy())
    while pending:
        cell = pending.pop()
        if len(cell) <= CELL_ROWS:
            cells.append(cell)
            continue
        offsets = points[cell] - points[cell].mean(0)
        direction = offsets[np.square(offsets).sum(1).argmax()]
        along = offsets @ (offsets.T @ (offsets @ direction) / (direction @ direction + 1e-30))
        pending += np.array_split(cell[along.argsort(kind="stable")], 2)

    centres = torch.tensor(np.array([points[cell].mean(0) for cell in cells]))
    distances = torch.cdist(centres, positions)
    distances.numpy()[np.repeat(range(len(cells)), list(map(len, cells))), np.concatenate(cells)] = -1
    return centres, distances.topk(min(size, len(positions)), largest=False).indices
