"""Fit the scorer of a table model."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flowgauge.models.table.column import Column
from flowgauge.models.table.density.joint import TableDensity
from flowgauge.models.table.scoring.fusion import PARTS, FusedScorer, Fusion, SparseColumns, surprise
from flowgauge.models.table.scoring.likelihood import LikelihoodScorer
from flowgauge.training.options import Options
from flowgauge.training.table.scoring.neighbours import (
    fit_features,
    fit_ranges,
    fit_references,
    fit_scales,
    fit_whitening,
    shared_unit,
)
from flowgauge.training.table.scoring.relations import fit_relations

MAX_ROWS = 20_000
MAX_CELLS = 5_000_000
PROBES = 2048  # the rows that show how large each part usually is
LEAST_NATS = 0.2  # where all rows are alike, a smaller floor would magnify rounding


class Level(NamedTuple):
    """A part's level is log((max(part - origin, 0) + floor) / middle) * gain + offset, up to `cap`."""

    origin: float
    floor: float
    middle: float
    gain: float
    offset: float = 0.0
    cap: float = math.inf

    def lowered(self, handicap: float) -> "Level":
        return self._replace(offset=self.offset - handicap)


SILENT = Level(origin=0.0, floor=1.0, middle=1.0, gain=0.0, offset=-100.0)


def fit_scorer(
    density: TableDensity, columns: list[Column], rows: np.ndarray, validation_rows: int, options: Options
) -> nn.Module:
    """`rows` are the fitting rows, shuffled. The density was not trained on the first `validation_rows`."""
    # Neighbours would find a rare context strange, where only the row given its context is in question.
    if options.arch != "auto" or any(column.context for column in columns):
        return LikelihoodScorer()
    cells, context, _, _ = density.split(torch.tensor(rows[:validation_rows], device=density.order.device))
    surprises = surprise(cells, density(cells, context)).cpu()

    sample = rows[: min(MAX_ROWS, max(PROBES, MAX_CELLS // len(columns)))]
    unit = shared_unit(columns, sample)
    features = fit_features(columns, sample, unit)
    values = features(torch.tensor(sample))
    flags = slice(len(features.numbers), len(features.numbers) + len(features.categories))
    scales, rarity = fit_scales(values, flags, shared=unit is not None)
    views = scales(values)
    references, local = fit_references(views, PROBES, options.seed)
    whitening, residual = fit_whitening(local.residual)
    relations = fit_relations(columns, sample) if unit is None else None
    bounded = values.shape[1] + (0 if relations is None else relations.weights.shape[1])

    levels = {
        "residual": _level(residual),
        "rank_residual": _level(local.rank_residual),
        "distance": _level(local.distance),
        "remoteness": _level(local.remoteness).lowered(0.5),
        "rarity": _level(rarity, least_floor=LEAST_NATS),
        "surprise": _surprise_level(surprises, columns),
        "overshoot": _overshoot_level(len(values), bounded).lowered(0.25),
    }
    if unit is not None:
        # The columns of an embedding mean little one by one, so the parts that look at them only stand guard.
        guards = {name: levels[name].lowered(2.0) for name in ("rarity", "overshoot")}
        levels = dict.fromkeys(PARTS, SILENT) | guards | {"residual": levels["residual"]}
    fusion = Fusion(*map(torch.tensor, zip(*(levels[name] for name in PARTS), strict=True)))
    ranges, sparse_columns = fit_ranges(views.robust), _fit_sparse_columns(columns, rows)
    return FusedScorer(features, scales, ranges, references, whitening, fusion, sparse_columns, relations)


def _level(usual: Tensor, origin: float = 0.0, least_floor: float = 0.0) -> Level:
    """Put the median of normal rows' values at 0, and their 97th percentile at 1."""
    values = (usual - origin).clamp(min=0)
    floor = max(0.3 * float(values.clamp(max=values.quantile(0.99)).mean()) + 0.01, least_floor)
    logs = (values + floor).log()
    middle = float(logs.median())
    spread = max(float(logs.quantile(0.97)) - middle, 0.3 * float(logs.std(correction=0)), 0.03)
    return Level(origin, floor, math.exp(middle), 1 / spread)


def _surprise_level(usual: Tensor, columns: list[Column]) -> Level:
    """Only the validation rows show the usual surprise, so the fewer they are, the less it counts."""
    level = _level(usual, float(usual.quantile(0.05)), LEAST_NATS).lowered(0.25 + 20 / len(usual))
    # With gaps and point masses, the flow is wildly sure of patterns that it has rarely seen. It may then
    # lift a row to about the usual threshold, but not above rows that are far from all others.
    patchy = any(column.continuous and (column.levels or column.missing) for column in columns)
    return level._replace(cap=1.75) if patchy else level


def _overshoot_level(rows: int, features: int) -> Level:
    """No fitting row overshoots, so this level comes from theory.

    A fresh row passes some end with chance 2 features / rows, and t units past it are taken to be t squared
    times rarer. Levels 0 and 1 stand for the chances 0.5 and 0.03, as for the other parts.
    """
    unit = math.log(0.5 / 0.03)
    return Level(origin=0.0, floor=0.01, middle=math.sqrt(2 * features / rows / 0.5), gain=2 / unit)


def _fit_sparse_columns(columns: list[Column], rows: np.ndarray) -> SparseColumns:
    """In sparse data normal rows keep bringing a first value to some empty column, so that proves nothing.

    By Good and Turing, the share of rows that alone hold some value estimates how often it will happen.
    """
    fixed = [
        index for index, column in enumerate(columns) if column.kind == "number" and not column.continuous
    ]
    lone = np.zeros(len(rows), dtype=bool)
    for index, column in enumerate(columns):
        if column.kind == "number" and len(rows) - max(column.counts[1:]) - column.counts[0] == 1:
            lone[np.nanargmax(np.abs(rows[:, index] - np.nanmedian(rows[:, index])))] = True
    if lone.sum() < max(3, 0.01 * len(rows)):
        fixed = []
    starts = np.cumsum([0] + [len(column.levels) + column.missing for column in columns])
    outcomes = [starts[index] + level for index in fixed for level in range(len(columns[index].levels))]
    return SparseColumns(torch.tensor(fixed, dtype=torch.int64), torch.tensor(outcomes, dtype=torch.int64))
