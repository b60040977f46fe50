"""Fit the features that the parts of the score read, their scales and their ranges."""

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.ensemble import Space
from flowgauge.models.table.scoring.features import Features, Ranges, arcsinh

MAX_FLAGS = 32  # for one column; rarer categories are alike in having none
FLAG_WEIGHT = 0.4  # a change of category moves two flags, and should weigh as much as one number
KNEE = 2.0  # the logarithm sets in at this many typical deviations from the median
TAIL_ROWS = 10
MOST_STRAYS, STRAY_GAP = 3, 3.0  # rows; e-folds, so twenty times as far out as the next row
EMBEDDING_COLUMNS = 128
MAX_AXES = 1024  # wider rows are projected at random, which keeps their distances


def shared_unit(columns: list[Column], rows: np.ndarray) -> float | None:
    """The one scale of an embedding, a spectrum or an image: very many numbers, all of a like spread.

    There a column that hardly varies carries little, and standardising it alone would magnify noise.
    """
    if len(columns) < EMBEDDING_COLUMNS or any(column.kind != "number" for column in columns):
        return None
    with np.errstate(all="ignore"):
        deviations = np.nan_to_num(rows - _medians(rows)).std(0)
    varying = deviations[deviations > 0]
    if len(varying) < len(columns) / 10 or not varying.max() <= 20 * np.median(varying):
        return None
    return float(np.median(varying))


def fit_features(columns: list[Column], rows: np.ndarray, unit: float | None) -> Features:
    numbers = [index for index, column in enumerate(columns) if column.kind != "category"]
    flags = [
        (index, column.levels[level])
        for index, column in enumerate(columns)
        if column.kind == "category"
        for level in np.argsort(column.counts[1 : 1 + len(column.levels)], kind="stable")[::-1][:MAX_FLAGS]
    ]
    median = _medians(rows[:, numbers])
    if unit is None:
        deviations = np.abs(rows[:, numbers] - median)
        spread = KNEE * _medians(np.where(deviations > 0, deviations, np.nan), empty=1.0)
    else:
        spread = np.full(len(numbers), 20 * unit)
    return Features(
        torch.tensor(numbers, dtype=torch.int64),
        torch.tensor(median),
        torch.tensor(spread.clip(1e-300, 1e300)),
        torch.tensor([index for index, _ in flags], dtype=torch.int64),
        torch.tensor([code for _, code in flags], dtype=torch.float64),
        torch.tensor([index for index, column in enumerate(columns) if column.missing], dtype=torch.int64),
    )


def sources_of(features: Features) -> list[int]:
    """The column that each feature comes from, up to the flags of gaps."""
    return [*features.numbers.tolist(), *features.categories.tolist()]


def _medians(values: np.ndarray, empty: float = 0.0) -> np.ndarray:
    medians = torch.tensor(values).nanmedian(0).values.numpy()
    return np.where(np.isnan(medians), empty, medians)


def fit_space(values: Tensor, features: Features, emphasis: Tensor, shared: bool, seed: int) -> Space:
    """Standardised features, with a metric that does not yet favour any direction."""
    width = values.shape[1]
    # A few gross errors among the rows must not set a column's scale.
    low, high = torch.tensor(np.quantile(values.numpy(), [0.025, 0.975], axis=0)).float()
    margin = torch.where(high > low, (high - low) / 2, torch.inf)
    usual = values if shared else values.clamp(low - margin, high + margin)
    drawn_in, weights = arcsinh(usual), emphasis.sqrt()
    weights[len(features.numbers) : len(features.numbers) + len(features.categories)] *= FLAG_WEIGHT
    metric = torch.eye(min(width, MAX_AXES))
    if width > MAX_AXES:
        metric = torch.linalg.qr(
            torch.randn(width, MAX_AXES, generator=torch.Generator().manual_seed(seed))
        ).Q
    gain, plain_gain = _gain(drawn_in, shared) * weights, _gain(usual, shared) * weights
    return Space(drawn_in.mean(0), gain, plain_gain, metric.contiguous(), _reach(values))


def _reach(values: Tensor) -> Tensor:
    """The size of each feature's farthest arcsinh value, apart from a few strays far past all the others."""
    # A first flag, or a first small number in a column of zeros, is a novelty and not a gross error.
    top = arcsinh(values).abs().topk(1 + min(MOST_STRAYS, len(values) // 300), dim=0).values.clamp(min=1.0)
    is_below_gap = -top.diff(dim=0, prepend=top[:1]) > STRAY_GAP
    return torch.where(is_below_gap, top, top[0]).amin(0) + 0.5


def _gain(values: Tensor, shared: bool) -> Tensor:
    deviation = values.std(0, correction=0)
    if shared:
        return deviation.square().mean().rsqrt().expand_as(deviation).clone()
    # A flag counts the same however rare it is; standardised, the rare ones would drown everything else.
    low, high = values.aminmax(dim=0)
    deviation = torch.where(((values == low) | (values == high)).all(0), (high - low) / 2, deviation)
    return torch.where(deviation > 0, 1 / deviation, 1.0)


def fit_ranges(robust: Tensor, groups: Tensor) -> Ranges:
    below, above = (group_extremes(side, groups) for side in (-robust, robust))
    return Ranges(-below.amax(0), above.amax(0), 1 / tail_scale(below), 1 / tail_scale(above))


def group_extremes(values: Tensor, groups: Tensor) -> Tensor:
    """Rows of one group lie close together, so the tails are those of the groups' largest values."""
    owners = groups.unique(return_inverse=True)[1]
    floor = values.new_full((int(owners.max()) + 1, values.shape[1]), -torch.inf)
    return floor.scatter_reduce(0, owners[:, None].expand_as(values), values, "amax")


def tail_scale(values: Tensor) -> Tensor:
    """For each column, the scale of an exponential tail fitted to its largest few values."""
    tail = values.topk(min(TAIL_ROWS + 1, len(values)), dim=0).values
    excess = (tail[:-1] - tail[-1]).mean(0)
    # Where values pile up on a bound, one more step of the usual size is far out. A constant has no step.
    step = tail[0] - values.masked_fill(values == tail[0], -torch.inf).amax(0)
    return torch.maximum(excess, step / 4).clamp(min=0.005)
