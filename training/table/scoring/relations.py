"""Choose the relations to watch: among the columns or their magnitudes, and around their gaps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.features import Features
from flowgauge.models.table.scoring.magnitudes import Magnitudes
from flowgauge.models.table.scoring.relations import Relations
from flowgauge.training.table.scoring.features import sources_of
from flowgauge.training.table.scoring.relation_search import LEAST_SLACK, Relation, find_relations

MAX_ROWS, MAX_RELATIONS, MAX_TERMS = 4000, 32, 320
MAX_LOG_SLACK = 0.1  # a looser relation of magnitudes adds little to the other parts of the score
MAX_WANDERING_SLACK = 0.1  # any two columns that wander seem loosely related, for a while
LOG_GAIN = 2.0  # magnitudes must show a break this many times smaller than the columns themselves do
LEAST_COMPLETE = 0.7  # the share of the rows that must have no gap in the columns that take part
TRIED_ROWS, MOST_BROKEN = 128, 0.1  # a gap excuses a relation if it breaks it in a greater share of these


def fit_relations(
    columns: list[Column],
    features: Features,
    values: Tensor,
    magnitudes: Magnitudes | None,
    wandering: Sequence[int],
) -> Relations | None:
    """The tightest relations, if any is tight enough. `values` are the features, and then any magnitudes."""
    sources = sources_of(features)
    values = values[:MAX_ROWS].double()
    flags = dict(zip(features.gaps.tolist(), range(len(sources), values.shape[1]), strict=False))
    left_out, complete = _too_often_empty(
        {index: values[:, at] > 0 for index, at in flags.items()}, len(values)
    )
    places = [place for place, index in enumerate(sources) if index not in left_out]
    numbers = [place for place in places if columns[sources[place]].continuous]

    rows = _without_gross_errors(values[complete].numpy())
    found = find_relations(rows, places, numbers, numbers)
    if magnitudes is not None:
        found |= _better_in_magnitudes(found, rows, places, numbers, features, magnitudes)
    found = {
        place: relation
        for place, relation in found.items()
        if sources[place] not in wandering or relation.tightness < MAX_WANDERING_SLACK
    }
    kept: list[Relation] = []
    for relation in sorted(found.values(), key=lambda relation: relation.tightness)[:MAX_RELATIONS]:
        if sum(len(each.weights) for each in (*kept, relation)) <= MAX_TERMS:
            kept.append(relation)
    if not kept:
        return None

    pardons = values.new_zeros(values.shape[1], len(kept))
    strict = _watching(kept, pardons.clone())
    owners = torch.tensor([*sources, *[-1] * len(flags), *([] if magnitudes is None else magnitudes.columns)])
    for index, at in flags.items():
        # The rows that have this gap go first, since no relation was fitted to them.
        emptied = values[values[:, at].argsort(descending=True, stable=True)[:TRIED_ROWS]] * (owners != index)
        pardons[at] = (strict.slacks(emptied) > 2).double().mean(0) > MOST_BROKEN
    return _watching(kept, pardons)


def _watching(relations: list[Relation], pardons: Tensor) -> Relations:
    terms = torch.tensor(np.hstack([relation.terms for relation in relations]))
    weights = torch.block_diag(*(torch.tensor(relation.weights)[:, None] for relation in relations))
    first, second = terms[:-1].chunk(2)
    return Relations(first[:-1], first[-1], terms[-1], second[:-1], second[-1], weights, pardons)


def _better_in_magnitudes(
    plain: dict[int, Relation],
    rows: np.ndarray,
    places: list[int],
    numbers: list[int],
    features: Features,
    magnitudes: Magnitudes,
) -> dict[int, Relation]:
    """Search again with each amount's magnitude in its place, which makes a line of any product.

    A column keeps one relation, since a poor one's long tail of slacks would hide small breaks in the others.
    """
    amounts = [features.numbers.tolist().index(index) for index in magnitudes.columns.tolist()]
    logs = dict(zip(amounts, range(rows.shape[1] - len(amounts), rows.shape[1]), strict=True))
    # The slack to beat, as a share of the median amount, which is how a slack in magnitudes reads.
    to_beat = {
        place: plain[place].slack * float(features.spread[place] / median) / LOG_GAIN
        if place in plain
        else np.inf
        for place, median in zip(amounts, magnitudes.medians, strict=True)
    }
    wanted = [at for place, at in logs.items() if to_beat[place] > 2 * LEAST_SLACK * rows[:, at].std()]
    found = find_relations(
        rows, [logs.get(at, at) for at in places], [logs.get(at, at) for at in numbers], wanted
    )
    return {
        place: found[at]
        for place, at in logs.items()
        if at in found
        and found[at].slack < to_beat[place]
        and found[at].tightness <= min(MAX_LOG_SLACK, plain.get(place, found[at]).tightness)
    }


def _too_often_empty(gaps: dict[int, Tensor], count: int) -> tuple[set[int], Tensor]:
    """The columns that would leave too few whole rows to fit, and the rows that are whole without them."""
    left_out, complete = set(), torch.ones(count, dtype=torch.bool)
    for index in sorted(gaps, key=lambda index: int(gaps[index].sum())):
        if (fewer := complete & ~gaps[index]).sum() >= LEAST_COMPLETE * count:
            complete = fewer
        else:
            left_out.add(index)
    return left_out, complete


def _without_gross_errors(rows: np.ndarray) -> np.ndarray:
    """A few would decide a least-squares fit. A column that is nearly always one value has no say."""
    low, high = np.quantile(rows, [0.03, 0.97], axis=0)
    margin = np.where(high > low, 4 * (high - low), np.inf)
    kept = rows[((rows >= low - margin) & (rows <= high + margin)).all(1)]
    return kept if 2 * len(kept) > len(rows) else rows
