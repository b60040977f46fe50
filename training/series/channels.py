"""Learn each channel's centre and scale, in each series, and its seasons."""

import numpy as np
import pandas as pd

from flowgauge.models.series.channels import Channels, channels_of
from flowgauge.models.series.clock import DAY
from flowgauge.models.series.schema import SeriesSchema
from flowgauge.models.series.windows import CODE, TIME, Readings

# Each cycle in seconds, and how many of its harmonics to fit.
CYCLES = ((DAY, 4), (7 * DAY, 14), (365.2425 * DAY, 2))
CYCLES_TO_SEE = 3
SEASON_GAIN = 0.2  # the share of the variance that each half of the rows must explain in the other
SEASON_ROWS = 50_000
FLAG_SCALE = 2.0  # times its range, so that a rare flag does not outweigh the numbers


def fit_channels(schema: SeriesSchema, readings: Readings, progress: np.ndarray) -> Channels:
    sources, matches = np.array(channels_of(schema.columns)).T
    codes, groups = readings.values[:, CODE].astype(np.int64), readings.groups()
    seasonal = np.linspace(0, len(codes) - 1, min(len(codes), SEASON_ROWS)).astype(np.int64)
    tables, standardised = [], []
    for source, match in zip(sources, matches, strict=True):
        column, cells = schema.columns[source], readings.values[:, source]
        if match >= 0:
            cells = np.where(np.isnan(cells), np.nan, cells == match)
        fixed = None
        if not column.continuous:
            levels = [0, 1] if match >= 0 else column.levels or [0]
            fixed = FLAG_SCALE * np.ptp(levels) or max(abs(levels[0]), 1.0)
        # Near 1, squares can neither overflow nor vanish.
        origin, unit = column.centre, fixed or column.scale
        table = _standardise((cells - origin) / unit, codes, groups, schema, fixed is not None) * unit
        table[0] += origin
        tables.append(table)
        centre, scale, reach = table[:, codes[seasonal]]
        standardised.append(np.where(reach > 0, np.nan, (cells[seasonal] - centre) / scale))
    centres, scales, reaches = np.stack(tables, 2)[..., None]
    state = {"sources": sources, "matches": matches[:, None].astype(np.float64)}
    state |= {"centres": centres, "scales": scales, "reaches": reaches / scales}
    times = readings.values[seasonal, TIME]
    state |= _fit_seasons(schema, times, np.stack(standardised, 1), progress[seasonal] < np.median(progress))
    return Channels(state, schema.history_rows + 1, schema.reading_width)


def _standardise(
    cells: np.ndarray, codes: np.ndarray, groups: np.ndarray, schema: SeriesSchema, keeps_scale: bool
) -> np.ndarray:
    """[3, series codes]: the centre, the scale and the reach."""
    table = np.zeros((3, len(schema.known) + 1))
    table[1] = 1
    if np.isnan(cells).all():
        return table
    by_series = pd.Series(cells).groupby(groups)
    means, counts, variances = by_series.mean(), by_series.count(), by_series.var(ddof=0)
    # An unknown series may lie as far outside the known ones as they lie apart.
    table[0], table[2, 0] = (means.max() + means.min()) / 2, 1.5 * (means.max() - means.min())
    pooled = max((variances * counts).sum() / counts.sum(), 1e-6 * np.nanvar(cells)) or 1.0
    own = codes[groups.searchsorted(means.index)]
    shown = (own > 0) & (counts > 0).to_numpy()
    table[2, own[(own > 0) & ~shown]] = table[2, 0]
    table[0, own[shown]] = means[shown]
    if not keeps_scale:
        blended = (variances * counts + pooled * schema.history_rows) / (counts + schema.history_rows)
        table[1] = np.sqrt(pooled)
        table[1, own[shown]] = np.sqrt(blended[shown])
    return table


def _fit_seasons(
    schema: SeriesSchema, times: np.ndarray, values: np.ndarray, is_early: np.ndarray
) -> dict[str, np.ndarray]:
    """Waves for each cycle that the rows span several times, in the channels where they come back."""
    found = {
        round(harmonic / period, 15): harmonic / period
        for period, harmonics in CYCLES * schema.clock.has_dates
        for harmonic in range(1, harmonics + 1)
        if np.ptp(times) >= CYCLES_TO_SEE * period and period / harmonic > 2 * schema.pace.steps[0]
    }
    frequencies = np.repeat(list(found.values()) or [0.0], 2)
    phases = np.resize([0, np.pi / 2], len(frequencies))
    waves = np.sin(2 * np.pi * (times[:, None] * frequencies % 1) + phases)

    def fit(rows: np.ndarray, target: np.ndarray) -> np.ndarray:
        basis = waves[rows]
        ridge = np.eye(len(phases)) * (1 + 0.01 * len(basis))
        return np.linalg.solve(basis.T @ basis + ridge, basis.T @ target[rows])

    amplitudes = np.zeros((values.shape[1], len(phases)))
    for channel, target in enumerate(values.T if found else ()):
        known = ~np.isnan(target)
        halves = known & is_early, known & ~is_early
        if all(half.any() for half in halves) and all(
            (target[other] - waves[other] @ fit(one, target)).var() < (1 - SEASON_GAIN) * target[other].var()
            for one, other in (halves, halves[::-1])
        ):
            amplitudes[channel] = fit(known, target)
    return {
        "frequencies": frequencies[:, None],
        "phases": phases[:, None].astype(np.float32),
        "amplitudes": amplitudes.astype(np.float32),
    }
