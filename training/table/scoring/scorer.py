"""Fit the scorer of a table model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from flowgauge.models.table.column import Column
from flowgauge.models.table.density.joint import TableDensity
from flowgauge.models.table.scoring.ensemble import EMBEDDING_PARTS, EnsembleScorer
from flowgauge.models.table.scoring.features import Features
from flowgauge.models.table.scoring.likelihood import LikelihoodScorer
from flowgauge.models.table.scoring.limits import Limits
from flowgauge.models.table.scoring.lookups import Lookups
from flowgauge.models.table.scoring.magnitudes import Magnitudes
from flowgauge.models.table.scoring.relations import Relations
from flowgauge.training.options import Options
from flowgauge.training.table.scoring import levels
from flowgauge.training.table.scoring.emphasis import fit_emphasis
from flowgauge.training.table.scoring.features import (
    fit_features,
    fit_ranges,
    fit_space,
    shared_unit,
    sources_of,
)
from flowgauge.training.table.scoring.limits import fit_limits
from flowgauge.training.table.scoring.lookups import fit_lookups
from flowgauge.training.table.scoring.magnitudes import fit_magnitudes
from flowgauge.training.table.scoring.neighbours import fit_metric
from flowgauge.training.table.scoring.orders import fit_orders
from flowgauge.training.table.scoring.outcomes import fit_outcomes
from flowgauge.training.table.scoring.parts import MAX_PROBES, fit_parts
from flowgauge.training.table.scoring.principal import are_readings
from flowgauge.training.table.scoring.relations import fit_relations

MAX_ROWS = 20_000
MAX_CELLS = 6_500_000
LENGTH_SPREAD = 0.008  # rows whose lengths vary by less were normalised, to be compared by their cosine


class Ensemble(NamedTuple):
    """A fitted scorer, and what it takes to fuse its parts with other weights."""

    scorer: EnsembleScorer
    usual: Tensor  # the parts of rows that were left out of their own comparison


class _ColumnGuards(NamedTuple):
    """The guards that an embedding has no use for. Limits and relations both read the magnitudes."""

    magnitudes: Magnitudes | None = None
    limits: Limits | None = None
    relations: Relations | None = None
    lookups: Lookups | None = None
    slacks: tuple[Tensor, ...] = ()  # of the fitting rows, for each of the last two that there is


def scores_by_likelihood(columns: list[Column], options: Options) -> bool:
    # Neighbours would find a rare context strange, where only the row given its context is in question.
    return options.arch != "auto" or any(column.context for column in columns)


@torch.no_grad()
def fit_likelihood_scorer(density: TableDensity, validation: np.ndarray) -> LikelihoodScorer:
    """The density was not trained on the `validation` rows."""
    cells, context, _, _ = density.split(torch.tensor(validation, device=density.order.device))
    middle, high = (-density(cells, context)).cpu().quantile(torch.tensor([0.5, 0.99]))
    return LikelihoodScorer(high, (high - middle).clamp(min=-density.unseen_log_prob))


@torch.no_grad()
def fit_ensemble(
    columns: list[Column],
    rows: np.ndarray,
    seed: int,
    weights: levels.Weights,
    groups: np.ndarray | None = None,
    wandering: Sequence[int] = (),
) -> Ensemble:
    """`rows` are the fitting rows, shuffled.

    `groups` has an integer for each row. To learn what is usual, a row is compared with other groups only.
    The `wandering` columns are left to the guards.
    """
    sample = rows[: min(MAX_ROWS, max(MAX_PROBES, MAX_CELLS // len(columns)))]
    if groups is None or len(np.unique(groups[: len(sample)])) < 2:
        groups = np.arange(len(rows))
    groups = pd.factorize(groups)[0]
    sample_groups = torch.tensor(groups[: len(sample)])
    unit = shared_unit(columns, sample)
    embedding = unit is not None
    cosine = embedding and _has_one_length(sample)

    features = fit_features(columns, sample, unit)
    values = features(torch.tensor(sample))
    emphasis = torch.ones(values.shape[1]) if embedding else fit_emphasis(values)
    space = fit_space(values, features, emphasis, embedding, seed)
    places = [place for place, index in enumerate(sources_of(features)) if index in wandering]
    emphasis[places] = space.metric[places] = 0.0
    if not embedding:
        space.metric = nn.Buffer(space.metric @ fit_metric(space(values)[1], sample_groups))
    readings = not embedding and are_readings(columns, sample, wandering)
    parts, usual = fit_parts(values, space, emphasis, sample_groups, embedding, cosine, readings, seed)

    if embedding:
        # One part decides: the mean distance where rows are meant for the cosine, and else the residual.
        # The remoteness only stands guard, against a group of anomalies among the fitting rows.
        offsets = torch.tensor([-100.0, 0.0, -4.0] if cosine else [0.0, -100.0, -2.5])
        curves = levels.fit_scale(usual, EMBEDDING_PARTS).curves(weights.gains.mean(0, True), offsets)
    else:
        offsets = weights.offsets @ levels.traits_of(len(sample), len(columns))
        curves = levels.fit_scale(usual).curves(weights.gains, offsets)
    robust = space(values)[0]
    guards = _ColumnGuards()
    if not embedding:
        guards = _fit_column_guards(columns, features, sample, values, robust, sample_groups, wandering)
    # A new row passes one of the ends with a chance of 2 columns / groups. An embedding's mean little alone.
    handicap = 6.5 if embedding else 2.5
    overshoot_nats = math.log(len(sample_groups.unique()) / (2 * max(1, len(features.numbers)))) - handicap
    surprises = levels.fit_surprises(curves(usual).exp().sum(1, True), guards.slacks, overshoot_nats)
    if not parts.references.fades:
        space.double()  # or rounding could choose the cell
    scorer = EnsembleScorer(
        features,
        space,
        parts,
        curves,
        ranges=fit_ranges(robust, sample_groups),
        relations=guards.relations,
        surprises=surprises,
        outcomes=fit_outcomes(columns, rows, groups, paired=not embedding),
        orders=None if embedding else fit_orders(columns, rows, groups),
        magnitudes=guards.magnitudes,
        limits=guards.limits,
        lookups=guards.lookups,
    )
    return Ensemble(scorer, usual)


def _fit_column_guards(
    columns: list[Column],
    features: Features,
    sample: np.ndarray,
    values: Tensor,
    robust: Tensor,
    groups: Tensor,
    wandering: Sequence[int],
) -> _ColumnGuards:
    rows, magnitudes = torch.tensor(sample), fit_magnitudes(columns, sample)
    logs = robust[:, :0] if magnitudes is None else magnitudes(rows)
    related = torch.cat([values, logs], 1)
    relations = fit_relations(columns, features, related, magnitudes, wandering)
    limits = fit_limits(robust, logs, features.negatives(rows), groups)
    lookups, lookup_slacks = fit_lookups(columns, features, sample, robust, groups)
    slacks = (None if relations is None else relations(related), lookup_slacks)
    if relations is None and limits is None:
        magnitudes = None
    return _ColumnGuards(
        magnitudes, limits, relations, lookups, tuple(one for one in slacks if one is not None)
    )


def _has_one_length(rows: np.ndarray) -> bool:
    lengths = np.linalg.norm(np.nan_to_num(rows), axis=1)
    low, high = np.quantile(lengths, [0.05, 0.95])
    return bool(high - low < LENGTH_SPREAD * high)
