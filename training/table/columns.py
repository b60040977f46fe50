"""Learn each column's outcomes, scale and precision from the fitting rows."""

from dataclasses import replace

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.models.table.column import Column

LARGEST = 1e304  # a sample may lie SATURATION times farther out, and must still be a float
MAX_CATEGORIES = 1000
MAX_BESIDE_POOL = 200  # where some must be pooled anyway, more names would slow the flow for little gain
NOVELTY_SHARE = 0.002  # where new categories come more often than this, "other" is a normal outcome
POINT_MASS_SHARE = 0.03
QUANTILES = (0, 0.01, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.99, 1)
SATURATION = 1e3  # times the farthest fitting value's distance from the centre
WARP_GAIN = 0.15  # nats a value that a warp must win, since it bends straight relations between columns


def learn_column(column: Column, values: np.ndarray) -> tuple[Column, np.ndarray | None]:
    """The column as fitted to `values`, and for categories the new code of each old one."""
    values = np.sort(values)  # once, which makes every later search among them quick
    known = values[~np.isnan(values)]
    column = replace(column, missing=len(known) < len(values))
    codes = None
    if column.kind == "category":
        column, codes = _learn_categories(column, known)
        values = recode(values, codes)
    else:
        distinct, counts = np.unique(known, return_counts=True)
        if (np.abs(distinct) > LARGEST).any():
            raise InputError(
                f"column {column.name!r} holds {max(distinct, key=abs):g}, but training takes numbers up to "
                f"{LARGEST:g} in size; if that value stands for a gap, leave its cells empty"
            )
        column.decimals = _decimals(distinct)
        if _is_discrete(column, distinct, counts):
            column.levels = distinct.tolist()
        else:
            masses = _point_masses(counts)
            column.levels = distinct[masses].tolist()
            _learn_numbers(column, known[~np.isin(known, column.levels)], distinct, counts)
    column.counts = column.histogram(values).tolist()
    return column, codes


def recode(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.append(codes, np.nan)[np.nan_to_num(values, nan=-1).astype(np.int64)]


def narrow_column(column: Column, values: np.ndarray) -> Column:
    """The column with only the outcomes that `values` show, and all else the same.

    Cross-fitting needs both: held-out rows must meet novelties as fresh rows do, on the final model's scale.
    """
    known = values[~np.isnan(values)]
    distinct, counts = np.unique(known, return_counts=True)
    column = replace(column, missing=len(known) < len(values))
    if not column.continuous or _is_discrete(column, distinct, counts):
        column = replace(column, continuous=False, levels=distinct.tolist(), edges=[])
    else:
        column = replace(column, levels=[level for level in column.levels if level in distinct])
    return replace(column, counts=column.histogram(values).tolist())


def _learn_categories(column: Column, known: np.ndarray) -> tuple[Column, np.ndarray]:
    """The column with its commonest categories, and the new code of each old one.

    A value that a single row holds may identify a person, so it is never kept.
    """
    counts = np.bincount(known.astype(np.int64), minlength=len(column.categories))
    by_count = np.argsort(-counts, kind="stable")
    repeated = by_count[counts[by_count] > 1]
    kept = np.sort(repeated if len(repeated) <= MAX_CATEGORIES else repeated[:MAX_BESIDE_POOL])
    codes = np.full(len(counts), float(len(kept)))
    codes[kept] = np.arange(len(kept))
    # By Good and Turing, the share of values seen once estimates the chance that the next one is new.
    pools = (counts == 1).sum() > NOVELTY_SHARE * len(known) or len(kept) < len(repeated)
    levels = [float(code) for code in range(len(kept) + bool(pools))]
    return replace(column, categories=[column.categories[code] for code in kept], levels=levels), codes


def _is_discrete(column: Column, distinct: np.ndarray, counts: np.ndarray) -> bool:
    if column.kind in ("boolean", "weekday") or len(distinct) <= 1:
        return True
    return len(distinct) == 2 and (counts.min() >= 2 or distinct.tolist() == [0, 1])


def _point_masses(counts: np.ndarray) -> np.ndarray:
    """Which distinct values are common, and far commoner than both their neighbours."""
    before, after = np.r_[0, counts[:-1]], np.r_[counts[1:], 0]
    neighbours = np.maximum(before, after)
    return (counts >= max(5, POINT_MASS_SHARE * counts.sum())) & (counts >= 5 * neighbours)


@np.errstate(over="ignore")
def _decimals(distinct: np.ndarray) -> int | None:
    """The digits after the point, unless they are so many that rounding would make no difference."""

    def fits(values: np.ndarray, decimals: int) -> bool:
        slack = np.minimum(np.abs(values) * 1e-7, 1e-3 * 10.0**-decimals)
        return bool((np.abs(values.round(decimals) - values) <= slack).all())

    for decimals in range(7):
        if fits(distinct[:100], decimals) and fits(distinct, decimals):
            return decimals if decimals <= 4 or 10.0**-decimals > 1e-4 * np.ptp(distinct) else None
    return None


def _learn_numbers(column: Column, numbers: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> None:
    """`numbers` are the values that are not levels, sorted; `distinct` and `counts` cover the levels too."""
    column.continuous = True
    places = np.around(np.multiply(QUANTILES, len(numbers) - 1)).astype(int)
    column.edges = np.unique(numbers[places]).tolist()
    step = 0.0 if column.decimals is None else 10.0**-column.decimals
    tied = len(distinct) < 0.5 * counts.sum() or len(column.edges) == 1
    usual_gap = float(np.quantile(np.diff(distinct), 0.25, method="lower")) if tied else 0.0
    column.resolution = max(step, usual_gap)
    _learn_bounds(column, distinct, counts)
    _learn_scale(column, numbers)
    with np.errstate(over="ignore"):
        reach = np.abs(distinct - column.centre).max() / column.scale
    column.limit = float(min(SATURATION * max(1.0, reach), 1e30))


def _learn_bounds(column: Column, distinct: np.ndarray, counts: np.ndarray) -> None:
    """Bounds for samples: an extreme that values pile up on, or 0 and 1 where values come close to them."""
    low, high = float(distinct[0]), float(distinct[-1])
    if counts[0] >= 3:
        column.lowest = low
    elif 0 <= low < high - low:
        column.lowest = 0.0
    if counts[-1] >= 3:
        column.highest = high
    elif low >= 0 and 0.8 < high <= 1:
        column.highest = 1.0
    if column.kind == "time_of_day":
        column.lowest, column.highest = 0.0, 24 - 1 / 3600


def _learn_scale(column: Column, numbers: np.ndarray) -> None:
    """Standardise, or take logarithms of the distance from a centre if that is clearly more Gaussian."""
    median = float(np.median(numbers[(len(numbers) - 1) // 2 : len(numbers) // 2 + 1]))
    # The statistics are taken near 1, where squares cannot overflow or vanish.
    unit = max(float(np.abs(numbers[[0, -1]] - median).max()), column.resolution, 1e-300)
    offsets = (numbers - median) / unit
    column.centre = median + float(offsets.mean()) * unit
    column.scale = max(float(offsets.std()) * unit, column.resolution / 2, 1e-300)
    if len(numbers) < 20:
        return
    sample = numbers[np.linspace(0, len(numbers) - 1, min(len(numbers), 2000)).astype(int)]
    best = WARP_GAIN - np.log(column.scale)
    for centre in (median, float(sample[0])):
        distances = np.abs(sample - centre)
        if not distances.any():
            continue
        usual = float(np.median(distances[distances > 0]))
        for fraction in (1.0, 0.2, 0.03):
            scale = max(usual * fraction, column.resolution, unit * 1e-27)
            size = np.log1p(distances / scale)
            warped = size * np.sign(sample - centre)
            deviation = max(float(warped.std()), column.resolution / scale / 2)
            likelihood = -np.log(deviation * scale) - size.mean()
            if likelihood > best:
                best = likelihood
                column.warped, column.centre, column.scale = True, centre, scale
                column.mean, column.deviation = float(warped.mean()), deviation
