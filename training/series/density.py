"""Fit the flow over a series' forecast errors."""

from dataclasses import replace

import numpy as np
import torch

from flowgauge.models.manifest import DensityEntry
from flowgauge.models.series.channels import Channels
from flowgauge.models.series.density import Innovations, SeriesDensity
from flowgauge.models.series.forecaster import Forecaster
from flowgauge.models.series.schema import SeriesSchema
from flowgauge.models.table.column import Column
from flowgauge.training.options import Options
from flowgauge.training.record import Curve, density_entry, exactness
from flowgauge.training.series.scoring import BATCH_VALUES
from flowgauge.training.split import Split
from flowgauge.training.table.architecture import choose_recipe
from flowgauge.training.table.columns import learn_column
from flowgauge.training.table.density import fit_density

CUT_SHORT = 0.1  # the share of windows that lose some of their past, so that the flow knows such rows too
SHAPE = ("centre", "scale", "limit", "warped", "mean", "deviation")


def fit_series_density(
    schema: SeriesSchema,
    windows: np.ndarray,
    channels: Channels,
    forecaster: Forecaster,
    split: Split,
    options: Options,
) -> tuple[SeriesDensity, list[Column], DensityEntry, Curve]:
    """The density, the columns of its table of innovations, its entry in the manifest, and the loss curve."""
    innovations = Innovations(schema.columns, channels.sources, schema.pace.steps[0])
    numbers, validation_rows = split.validation_first()
    random, size = np.random.default_rng(options.seed), max(1, BATCH_VALUES // schema.width)
    parts = []
    for start in range(0, len(numbers), size):
        chosen = numbers[start : start + size]
        cells = np.asarray(windows[chosen])
        batch = torch.from_numpy(_roughen(schema, cells, random))
        with torch.no_grad():
            signals = channels(batch)
            forecast = forecaster(signals)
            cells = innovations(batch[:, : innovations.width], *innovations.forecast_of(signals, forecast))[0]
            parts.append(torch.cat([cells, innovations.context(batch, signals, forecast)], 1).numpy())
    rows = np.concatenate(parts)

    columns = [_inner_column(column, rows[:, index]) for index, column in enumerate(schema.columns)]
    columns += [
        Column(f"(past {number})", context=True, continuous=True, centre=float(values.mean()))
        for number, values in enumerate(rows.T[len(columns) :])
    ]
    recipe = choose_recipe(options, columns, len(rows))
    inner, facts, curve = fit_density(columns, rows, validation_rows, recipe, options)
    of, noise = f"{exactness(facts)}, given the earlier rows", (inner.noise_width, inner.number_noise)
    entry = density_entry(recipe.architecture, inner.flow, facts, of, noise)
    return SeriesDensity(schema.columns, innovations, inner), columns, entry, curve


def _roughen(schema: SeriesSchema, windows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Spread each rounded number over its resolution, as a density needs, and cut some pasts short."""
    for index, column in enumerate(schema.columns):
        if column.continuous and not column.context:
            noise = random.uniform(-0.5, 0.5, len(windows)) * column.resolution
            windows[:, index] += np.where(column.level_of(windows[:, index]) < 0, noise, 0)
    for row in np.flatnonzero(random.random(len(windows)) < CUT_SHORT):
        kept = int((schema.history_rows + 1) ** random.random())  # the shortest differ most
        windows[row, kept * schema.reading_width :] = np.nan
    return windows


def _inner_column(column: Column, values: np.ndarray) -> Column:
    """The column with the same outcomes, but the scale of its innovations, which nothing rounds or bounds."""
    if not column.continuous or column.context:
        return column
    learnt = learn_column(Column(column.name), values[column.level_of(values) < 0])[0]
    shape = {name: getattr(learnt, name) for name in SHAPE}
    return replace(column, **shape, resolution=0.0, decimals=None, lowest=None, highest=None)
