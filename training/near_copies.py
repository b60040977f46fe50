"""Find rows that are nearly equal, such as a part measured twice, or a photo saved again.

A near copy that is held out has its twin among the fitting rows, so it would look far more normal than a new
row. Each such clump is therefore treated as a group.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy
import torch
from torch import Tensor

from flowgauge.training.split import Split, split_groups
from flowgauge.training.threads import in_threads

MOST_COPIES = 12  # a larger clump is a state that the source keeps returning to
GAP = 2.5  # the nearest row outside a clump is this many times as far as the farthest within it
# With less than this share of the rows in clumps, a random split at most triples the rate.
LEAST_SHARE = 2 / 3
# Rows that agree exactly in most columns often clump by chance, and then new rows fall into the old clumps.
# Such clumps held up to 91% of the rows in OddBench's 200 tables, so they must hold nearly all.
NEARLY_ALL = 0.95
LEAST_ROWS, LEAST_COLUMNS, LEAST_VALUES = 60, 3, 10  # with fewer, clumps come by chance
MAX_COLUMNS = 256
REACH = 16_384  # rows to either side along one axis, so that the search takes linear time
PROBES, PROBE_ROWS, BATCH_ROWS = 16, 16, 512


def split_clumps(clumps: np.ndarray, rate: float | None, seed: int, unit: str = "rows") -> Split:
    sizes = np.bincount(clumps)
    share = sizes[sizes > 1].sum() / len(clumps)
    reason = f"with near copies kept together, since {share:.0%} of the {unit} have one"
    return replace(split_groups(clumps, rate, seed), reason=reason)


def find_clumps(values: np.ndarray) -> np.ndarray | None:
    """Each row's clump, numbered from 0, or None if too few rows share theirs."""
    count = len(values)
    if count < LEAST_ROWS or (scaled := _standardise(values)) is None:
        return None
    points, step = scaled
    order = points.sum(1).argsort(stable=True)
    points = points[order]
    probes = np.linspace(0, count - PROBE_ROWS, PROBES).astype(np.int64)
    linked = [_links(points, start, PROBE_ROWS, step)[0].unique() for start in probes.tolist()]
    if sum(map(len, linked)) < LEAST_SHARE * PROBES * PROBE_ROWS:
        return None
    links = torch.cat([_links(points, start, BATCH_ROWS, step) for start in range(0, count, BATCH_ROWS)], 1)
    pairs = points[links[:, :: 1 + links.shape[1] // REACH]]
    differing = (pairs[0] != pairs[1]).float().mean(1)
    by_chance = ((differing > 0) & (differing <= 0.5)).float().mean() > 0.5
    if len(links[0].unique()) < count * (NEARLY_ALL if by_chance else LEAST_SHARE):
        return None
    graph = scipy.sparse.coo_array((np.ones(links.shape[1]), order[links].numpy()), (count, count))
    clumps = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return clumps if clumps.max() >= LEAST_ROWS // MOST_COPIES else None


def _standardise(values: np.ndarray) -> tuple[Tensor, float] | None:
    """The columns with many values, and the finest step that any of them typically takes."""
    indices, middles, spreads, steps = [], [], [], []
    quiet = partial(np.errstate, all="ignore")  # a column too wide for floats is refused later, by name
    for index in np.random.default_rng(0).permutation(values.shape[1])[:MAX_COLUMNS]:
        cells = values[:REACH, index].astype(np.float64)
        if len(distinct := np.unique(cells[~np.isnan(cells)])) >= LEAST_VALUES:
            with quiet():
                low, middle, high = np.quantile(distinct, [0.05, 0.5, 0.95])
                spreads.append(high - low)
                steps.append(np.median(np.diff(distinct)) / (high - low))
            indices.append(index)
            middles.append(middle)
    if len(indices) < LEAST_COLUMNS:
        return None

    @quiet()
    def scaled(part: np.ndarray) -> np.ndarray:
        return np.nan_to_num((part[:, indices] - middles) / spreads).clip(-3, 3).astype(np.float32, "C")

    parts = in_threads(scaled, np.array_split(values, 1 + len(values) // REACH), len(values))
    return torch.from_numpy(np.concatenate(parts)), max(float(min(steps)), 1e-4)


def _links(points: Tensor, start: int, size: int, step: float) -> Tensor:
    """[2, pairs]: each of `size` rows from `start`, and each row of its clump."""
    first = max(0, start - REACH)
    own, others = points[start : start + size], points[first : start + size + REACH]
    rough = torch.addmm((others * others).sum(1), own, others.T, alpha=-2)
    rough.diagonal(start - first).fill_(torch.inf)
    nearest = rough.topk(MOST_COPIES, largest=False).indices
    # Rows that are equal on a coarse grid may lie up to a step apart.
    distances = ((others[nearest] - own[:, None]).square().sum(2) + step**2).sqrt()
    gaps, last = (distances[:, 1:] / distances[:, :-1]).max(1)
    rows, places = ((torch.arange(MOST_COPIES) <= last[:, None]) & (gaps[:, None] > GAP)).nonzero().T
    return torch.stack([start + rows, first + nearest[rows, places]])
