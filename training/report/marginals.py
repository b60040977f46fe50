"""Each column's training histogram, which the schema keeps, against that of the model's samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.model import Model
from flowgauge.models.table.column import OTHER, WEEKDAYS, Column, day_text
from flowgauge.training.report.charts import Axis, Chart, Series, number
from flowgauge.training.report.summary import affordable_rows

MOST_SAMPLES = 4000
MOST_COLUMNS = 60
MOST_OUTCOMES = 7
LEAST_SHARE = 0.03  # numbers rarer than this leave too few samples for a histogram


@dataclass(frozen=True)
class Marginal:
    name: str
    difference: float  # total variation: the share of samples that would have to change bins
    chart: Chart | None  # of the numbers
    outcomes: list[tuple[str, float, float]]  # a level or a gap, its share in training and among samples


def draw_samples(model: Model, most: int = MOST_SAMPLES) -> np.ndarray:
    """Context cells are drawn from their columns' histograms, each column on its own."""
    count = min(most, affordable_rows(model.module))
    random = np.random.default_rng(0)
    noise = [random.standard_normal((count, model.manifest["density"]["noise_width"]))]
    for column in model.context.columns if model.context else ():
        noise.append(_draw_from_histogram(column, count, random)[:, None])
    # Not model.sample, which would first prepare and check a faster engine.
    engine = torch_engine(model.module, "sample", model.device, model.schema.chunk_rows)
    return engine.run(np.hstack(noise))[0]


def _draw_from_histogram(column: Column, count: int, random: np.random.Generator) -> np.ndarray:
    edges = column.edges or [np.nan]
    lows = np.array([np.nan, *column.levels, edges[0], *column.edges])
    highs = np.array([np.nan, *column.levels, *column.edges, edges[-1]])
    bins = random.choice(len(lows), count, p=_shares(column.counts))
    return lows[bins] + random.random(count) * (highs - lows)[bins]


def compare_columns(columns: Sequence[Column], samples: np.ndarray) -> list[Marginal]:
    """The modelled columns in order; of a wide table, those that differ most."""
    shares = [
        (column, _shares(column.counts), _shares(column.histogram(values)))
        for column, values in zip(columns, samples.T, strict=True)
        if not column.context
    ]
    differences = [float(np.abs(real - sampled).sum()) / 2 for _, real, sampled in shares]
    shown = np.argsort(differences)[::-1][:MOST_COLUMNS] if len(shares) > MOST_COLUMNS else range(len(shares))
    return [
        Marginal(shares[at][0].name, differences[at], _chart(*shares[at]), _outcomes(*shares[at]))
        for at in shown
    ]


def _shares(counts: list[int] | np.ndarray) -> np.ndarray:
    return np.divide(counts, np.sum(counts))


def _outcomes(column: Column, real: np.ndarray, sampled: np.ndarray) -> list[tuple[str, float, float]]:
    names = ["(missing)", *(_level_name(column, level) for level in column.levels)]
    order = [at for at in np.argsort(-real[: len(names)], kind="stable") if real[at] or sampled[at]]
    shown = order if len(order) <= MOST_OUTCOMES else order[: MOST_OUTCOMES - 1]
    outcomes = [(names[at], float(real[at]), float(sampled[at])) for at in shown]
    if rest := order[len(shown) :]:
        outcomes.append((f"({len(rest)} more)", float(real[rest].sum()), float(sampled[rest].sum())))
    if outcomes and column.continuous:
        outcomes.append(("(numbers)", float(real[len(names) :].sum()), float(sampled[len(names) :].sum())))
    return outcomes


def _level_name(column: Column, level: float) -> str:
    if column.kind == "category":
        return column.labels()[int(level)].replace(OTHER, "(rare values)")
    if column.kind in ("boolean", "long_ago"):
        return "true" if level else "false"
    if column.kind == "weekday":
        return WEEKDAYS[int(level)]
    return day_text(level) if column.kind == "date" else number(level)


def _chart(column: Column, real: np.ndarray, sampled: np.ndarray) -> Chart | None:
    """Bins lie between quantiles, so their widths differ, and it is a bar's area that shows its share."""
    first = 1 + len(column.levels)
    if len(column.edges) < 2 or real[first:].sum() < LEAST_SHARE:
        return None
    # The first bin holds values up to the least one: a bar of its own if values come in steps.
    step = min(column.resolution, np.diff(column.edges).min())
    edges = np.r_[column.edges[0] - step, column.edges] + step / 2
    bars = np.stack([real[first:-1], sampled[first:-1]])
    # An outer bin with a hundredth of the values may be wider than all the others together.
    kept = np.flatnonzero((bars[0] > 0.02 * bars[0].sum()) & (np.diff(edges) > 0))
    if not len(kept):
        return None
    edges, bars = edges[kept[0] : kept[-1] + 2], bars[:, kept[0] : kept[-1] + 1]
    sizes = np.abs(edges[edges != 0])
    knee = float(max(sizes.min(), 1e-30 * sizes.max())) if column.warped else None
    axis = Axis("", edges[0], edges[-1], knee)
    if column.kind == "date":
        axis = Axis("", edges[0], edges[-1], ticks=np.linspace(edges[0], edges[-1], 7)[1::2], show=day_text)
    heights = bars / np.maximum(np.diff(axis.place(edges)), 0.004)
    x = np.repeat(edges, 2)
    steps = [np.r_[0, np.repeat(height, 2), 0] for height in heights]
    series = [Series("", x, steps[0], "first", "area"), Series("", x, steps[1], "second")]
    description = f"Histograms of {column.name} in training and among samples"
    return Chart(description, axis, Axis("", 0, heights.max()), series, small=True)
