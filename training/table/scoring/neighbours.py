"""Fit the features, scales and references that the neighbour scorer compares rows with."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from flowgauge.models.table.column import Column
from flowgauge.models.table.scoring.neighbours import LANDMARKS, Local, References, Whitening, position
from flowgauge.models.table.scoring.views import POINTS, REACH, STEP, Features, Ranges, Scales, Views, arcsinh

MAX_FLAGS = 32  # for one column; rarer categories are alike in having none
FLAG_WEIGHT = 0.4  # a change of category moves two flags, and should weigh as much as one number
KNEE = 2.0  # the logarithm sets in at this many typical deviations from the median
RANK_KNOTS = 9
TAIL_ROWS = 10
MAX_REFERENCES = 8192
LEAST_REFERENCES = 1024
REFERENCE_CELLS = 1_000_000  # references times features, which is what a search costs
MAX_DIRECTIONS = 256
EMBEDDING_COLUMNS = 128
CHUNK_ROWS = 256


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


def _medians(values: np.ndarray, empty: float = 0.0) -> np.ndarray:
    medians = torch.tensor(values).nanmedian(0).values.numpy()
    return np.where(np.isnan(medians), empty, medians)


def fit_scales(features: Tensor, flags: slice, shared: bool) -> tuple[Scales, Tensor]:
    """The scales, and each row's rarity as it would be had the row been left out."""
    robust = arcsinh(features)
    weights = torch.ones(features.shape[1])
    weights[flags] = FLAG_WEIGHT
    mean, gain = robust.mean(0), _gain(robust, shared) * weights
    fitted = [_curves(values) for values in ((robust - mean) * gain).T.double().numpy()]
    curves = torch.tensor(np.array([curve for curve, _ in fitted]), dtype=torch.float32)
    if shared:
        curves[:, :, 0] = 0  # ranks would undo the shared unit
    rarity = torch.tensor(sum(surprisals for _, surprisals in fitted), dtype=torch.float32)
    return Scales(_gain(features, shared) * weights, mean, gain, curves), rarity


def _gain(values: Tensor, shared: bool) -> Tensor:
    deviation = values.std(0, correction=0)
    if shared:
        return deviation.square().mean().rsqrt().expand_as(deviation).clone()
    # A flag counts the same however rare it is; standardised, the rare ones would drown everything else.
    low, high = values.aminmax(dim=0)
    deviation = torch.where(((values == low) | (values == high)).all(0), (high - low) / 2, deviation)
    return torch.where(deviation > 0, 1 / deviation, 1.0)


def _curves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    grid = np.linspace(-REACH, REACH, POINTS)
    ordered = np.sort(values)
    knots = np.unique(np.quantile(ordered, np.linspace(0, 1, RANK_KNOTS), method="nearest"))
    shares = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * len(values))
    ranks = (np.interp(grid, knots, shares) - 0.5) * np.sqrt(12) + grid - grid.clip(knots[0], knots[-1])

    counts = np.bincount(((values.clip(-REACH, REACH) + REACH) / STEP).round().astype(int), minlength=POINTS)
    density = gaussian_filter1d(counts.astype(float), 1.0, mode="constant")
    own_share = 1 / np.sqrt(2 * np.pi)
    density += own_share / 2
    left_out = np.maximum(np.interp(values, grid, density) - own_share, own_share / 2)
    peak = density.max()
    return np.stack([ranks, np.log(peak / density)], 1), np.log(peak / left_out)


def fit_ranges(robust: Tensor) -> Ranges:
    (lowest, low_gain), (highest, high_gain) = _upper_end(-robust), _upper_end(robust)
    return Ranges(-lowest, highest, low_gain, high_gain)


def _upper_end(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's largest value, and 1 over the scale of an exponential tail fitted to the largest few."""
    tail = values.topk(min(TAIL_ROWS + 1, len(values)), dim=0).values
    excess = (tail[:-1] - tail[-1]).mean(0)
    # Where values pile up on a bound, one more step of the usual size is far out. A constant has no step.
    step = tail[0] - values.masked_fill(values == tail[0], -torch.inf).amax(0)
    return tail[0], 1 / torch.maximum(excess, step / 4).clamp(min=0.005)


def fit_references(views: Views, probes: int, seed: int) -> tuple[References, Local]:
    """References from the first rows, and the last `probes` rows compared with all but themselves."""
    points = position(views)
    most = min(MAX_REFERENCES, max(LEAST_REFERENCES, REFERENCE_CELLS // points.shape[1]))
    _, first, copies = np.unique(points.numpy(), axis=0, return_index=True, return_counts=True)
    order = np.argsort(first)[:most]
    kept, single = torch.tensor(first[order]), torch.tensor(copies[order] == 1)
    own = torch.full((len(points),), -1)
    own[kept[single]] = torch.arange(len(kept))[single]
    chunks = torch.arange(len(points))[-probes:].split(CHUNK_ROWS)

    def others(references: References, chunk: Tensor) -> Tensor:
        closeness = references.closeness(points[chunk])
        return closeness.masked_fill_(own[chunk, None] == torch.arange(len(kept)), -torch.inf)

    def build(positions: Tensor, softening: Tensor) -> References:
        return References(
            positions, views.ranks[kept], views.plain[kept], points[:LANDMARKS].clone(), softening
        )

    rough = build(points[kept], torch.ones(()))
    squares = torch.cat(
        [(points[kept[others(rough, chunk).argmax(1)]] - points[chunk]).square().sum(1) for chunk in chunks]
    )
    softening = squares.clamp(max=squares.quantile(0.99)).mean().clamp(min=1e-3)
    # Whole numbers put many references at exactly one distance, where rounding would pick the neighbours.
    jitter = torch.randn(len(kept), points.shape[1], generator=torch.Generator().manual_seed(seed))
    references = build(points[kept] + jitter * 0.02 * (softening / points.shape[1]).sqrt(), softening)
    found = [
        references.compare(Views(*(view[chunk] for view in views)), points[chunk], others(references, chunk))
        for chunk in chunks
    ]
    return references, Local(*map(torch.cat, zip(*found, strict=True)))


def fit_whitening(residuals: Tensor) -> tuple[Whitening, Tensor]:
    """The whitening, and each residual's length as it would be had the residual been left out."""
    count, width = residuals.shape
    _, singular, directions = torch.linalg.svd(residuals.double(), full_matrices=False)
    variances = singular.square() / count
    # The fewer rows there are for each column, the less their covariance is trusted.
    ridge = (variances.sum() / width + 1e-9) * (0.05 + width / count)
    cuts = 1 - (ridge / (variances + ridge)).sqrt()
    whitening = Whitening(directions[:MAX_DIRECTIONS].T.float().contiguous(), cuts[:MAX_DIRECTIONS].float())
    lengths = whitening(residuals)
    leverage = lengths.square() / (ridge.float() * count)
    return whitening, lengths / (1 - leverage).clamp(min=0.01).sqrt()
