"""Fit the parts of the score, and find how large each is on normal rows."""

import torch
from torch import Tensor, nn

from flowgauge.models.table.scoring.ensemble import PARTS, Parts, Space
from flowgauge.models.table.scoring.marginals import Marginals
from flowgauge.models.table.scoring.neighbours import Neighbourhood
from flowgauge.models.table.scoring.principal import Principal
from flowgauge.training.table.scoring.marginals import fit_marginals
from flowgauge.training.table.scoring.neighbours import (
    find_bulk,
    fit_landmarks,
    fit_metric,
    fit_references,
    triangular,
    whitening_of,
)
from flowgauge.training.table.scoring.principal import LEAST_AXES, principal_axes, residual_axes

FOLDS = 5
RANK_SHARE = 0.25  # in the space of the remoteness; ranks in full did worse on dirty ADBench tables
LEAST_PROBES, MAX_PROBES = 1024, 2048  # the rows that show how large each part usually is
CHUNK_ROWS = 256


def fit_parts(
    values: Tensor,
    space: Space,
    emphasis: Tensor,
    groups: Tensor,
    embedding: bool,
    cosine: bool,
    readings: bool,
    seed: int,
) -> tuple[Parts, Tensor]:
    """The parts, and their values on folds of the rows, each compared with the other folds.

    Tables of `readings` get the principal parts too.
    """
    robust, points, _ = space(values)
    distinct, everything = len(points.unique(dim=0)), torch.ones(len(values), dtype=torch.bool)

    def ranked(chosen: Tensor) -> tuple[Marginals | None, Tensor]:
        marginals = None if embedding else fit_marginals(values[chosen], emphasis)
        return marginals, torch.zeros(len(values), 1) if marginals is None else marginals(values)[0]

    whole = ranked(everything)
    blend, metric = robust + RANK_SHARE * whole[1], space.metric.clone()
    bulk = find_bulk(blend @ metric)
    if not embedding:
        metric = triangular(metric @ fit_metric(blend[bulk] @ metric, bulk))
    axes = principal_axes(blend, space.metric) if readings else None

    def fit(chosen: Tensor, marginals: Marginals | None, ranks: Tensor) -> Parts:
        own = bulk[chosen[bulk]] if chosen[bulk].any() else bulk
        landmarks = fit_landmarks(blend[own] @ metric, metric)
        remoteness = landmarks(blend[chosen]).clamp(min=0)
        references = fit_references(
            points[chosen], ranks[chosen], remoteness, distinct, embedding, cosine, seed
        )
        unknown, principal = torch.empty(0), None
        if axes is not None:
            plane = axes[:, :LEAST_AXES].contiguous()
            principal = Principal(fit_landmarks(blend[own] @ plane, plane), unknown)
        share = torch.tensor(RANK_SHARE)
        return Parts(references, marginals, landmarks, unknown, unknown, share, unknown, principal)

    # Rows of one group probe alike, so grouped rows give a few probes from every fold.
    grouped = len(groups.unique()) < len(groups)
    folds = groups % (FOLDS if grouped else max(FOLDS, len(values) // MAX_PROBES))
    most = MAX_PROBES // FOLDS if grouped else MAX_PROBES
    probes: list[tuple[Parts, Tensor, Neighbourhood]] = []
    rank_residuals: list[Tensor] = []
    for fold in folds.unique():
        marginals, ranks = ranked(folds != fold)
        others = fit(folds != fold, marginals, ranks)
        for chunk in (folds == fold).nonzero()[:most, 0].split(CHUNK_ROWS):
            probes.append((others, chunk, others.references(points[chunk])))
            rank_residuals.append(probes[-1][2].ranks - ranks[chunk])
        if not grouped and sum(len(chunk) for _, chunk, _ in probes) >= LEAST_PROBES:
            break

    residuals = torch.cat([near.residual for _, _, near in probes])
    variances = torch.cat([near.moments for _, _, near in probes]) - residuals.square()
    whitening = triangular(whitening_of(residuals, 0.05))
    least_variance = (
        0.05 * torch.minimum(variances, variances.quantile(0.99, dim=0)).mean(0).clamp(min=0) + 1e-4
    )
    rank_whitening = triangular(whitening_of(torch.cat(rank_residuals), 0.05))
    scaled_axes = None if axes is None else residual_axes(axes, space.metric, residuals)
    parts = fit(everything, *whole)
    for each in (parts, *(others for others, _, _ in probes)):
        each.whitening, each.least_variance = nn.Buffer(whitening), nn.Buffer(least_variance)
        each.rank_whitening = nn.Buffer(rank_whitening)
        if scaled_axes is not None and each.principal is not None:
            each.principal.axes = nn.Buffer(scaled_axes)
    usual = torch.cat([others.measure(values[chunk], robust[chunk], near) for others, chunk, near in probes])
    usual[:, 0] = _as_if_unseen(usual[:, 0], residuals)
    if not embedding:
        place = PARTS.index("rank_residual")
        usual[:, place] = _as_if_unseen(usual[:, place], torch.cat(rank_residuals))
    return parts, usual


def _as_if_unseen(squares: Tensor, vectors: Tensor) -> Tensor:
    """The whitening has seen these vectors. Their leverage tells how much longer they would be otherwise."""
    count, width = vectors.shape
    leverage = squares / ((vectors.square().mean() + 1e-30) * (1.05 + width / count) * count)
    return squares / (1 - leverage).clamp(min=0.01)
