"""Fit the score of a time series. Every part has a closed form, so each fold can have its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.series.channels import Signals
from flowgauge.models.series.fitted import pooling
from flowgauge.models.series.forecaster import Forecaster
from flowgauge.models.series.scoring.neighbours import Comparison, Neighbours, choose
from flowgauge.models.series.scoring.scorer import Scorer
from flowgauge.models.series.scoring.statistics import (
    DEVIATION,
    ERROR,
    HIGHEST,
    LEVEL,
    LOWEST,
    STEP,
    Statistics,
)
from flowgauge.models.series.windows import window_sizes
from flowgauge.training.series.channels import fit_channels
from flowgauge.training.series.examples import Examples
from flowgauge.training.series.limits import (
    FLAG_FLOOR,
    JUMPINESS,
    LEAST_SPREAD,
    calibration_scores,
    fit_scorer,
    known,
)
from flowgauge.training.split import Split

ROWS_FOR_A_LAG = 40
MAX_LAGS = 64
LEAST_TRUST = 0.02  # even of a channel that never comes back to an earlier level
STRETCHES = 6  # whose levels are compared, to see whether a channel wanders
FULL_TRUST = 0.5  # below this, a level fades from the distance to neighbours, whose scale would restore it
ENOUGH = 0.75  # of the values that a window usually has
REFERENCE_VALUES, REFERENCES = 12_000, (256, 1024)  # stored windows times channels, and the windows' range
LEAST_STEP = 0.01  # of a channel's scale; smaller steps count for little, however steady training was
# The features by which windows are compared. A single row has only the first two, and 0 for the others.
OF_ROWS = (LEVEL, ERROR, STEP, DEVIATION, HIGHEST)
OF_WINDOWS = (LEVEL, STEP, DEVIATION, HIGHEST, LOWEST)
BATCH_VALUES = 500_000


class Parts(NamedTuple):
    forecaster: Forecaster
    statistics: Statistics
    neighbours: Neighbours


class ScoreFitter:
    """Fits to the rows that `folds` hold out. Only the windows of the rows in `sample` are ever made."""

    def __init__(self, examples: Examples, folds: Sequence[Split], sample: np.ndarray) -> None:
        self.examples, self.schema, self.folds = examples, examples.schema, folds
        self.rows = np.sort(np.concatenate([fold.held_out for fold in folds]))
        self.sample = np.sort(sample)
        readings, progress = examples.readings.take(self.rows), examples.progress[self.rows]
        self.channels = fit_channels(self.schema, readings, progress)
        self.windows = self.schema.windows(examples.readings)
        size = max(1, BATCH_VALUES // self.schema.width)
        batches = (self.sample[start : start + size] for start in range(0, len(sample), size))
        parts = [self.channels(torch.from_numpy(np.asarray(self.windows[rows]))) for rows in batches]
        parts = [part._replace(unit=part.unit.expand_as(part.baseline)) for part in parts]
        self.signals = Signals(*map(torch.cat, zip(*parts, strict=True)))
        columns = [self.schema.columns[source] for source in self.channels.sources]
        self.is_flag = torch.tensor([not column.continuous for column in columns])[:, None]
        self.trust, self.windows_seen = self._trust(), len(self.rows) / self.schema.history_rows

    def signals_of(self, rows: np.ndarray) -> Signals:
        """Of those among `rows` that are in the sample, in order."""
        chosen = torch.from_numpy(np.flatnonzero(np.isin(self.sample, rows)))
        return Signals(*(part[chosen] for part in self.signals))

    def _trust(self) -> Tensor:
        """Where stretches of a series differ in level, later rows will differ too, and that is no anomaly."""
        rows, signals = self.sample[np.isin(self.sample, self.rows)], self.signals_of(self.rows)
        progress, codes = self.examples.progress[rows], self.examples.readings.values[rows, -1]
        stretches = codes * STRETCHES + (progress / (progress.max() + 1e-9) * STRETCHES) // 1
        groups = torch.from_numpy(np.unique(stretches, return_inverse=True)[1])
        present = signals.present[:, :, 0]
        values = (signals.adjusted + signals.level)[:, :, 0] * present
        empty = torch.zeros(int(groups.max()) + 1, values.shape[1])
        counts = empty.index_add(0, groups, present)
        means = empty.index_add(0, groups, values) / counts.clamp(min=1)
        overall = values.sum(0) / present.sum(0).clamp(min=1)
        freedom = (present.sum(0) - (counts > 0).sum(0)).clamp(min=1)
        within = ((values - means[groups]) ** 2 * present).sum(0) / freedom
        total = ((values - overall) ** 2 * present).sum(0) / (present.sum(0) - 1).clamp(min=1)
        return ((within + 1e-9) / (total + 1e-9)).pow(3).clamp(LEAST_TRUST, 1)[:, None]

    def fit(self) -> tuple[Parts, Scorer, np.ndarray, np.ndarray]:
        """The parts and the scorer. Then rows, with their scores from parts that saw nothing of them."""
        folds = [fold for fold in self.folds if np.isin(self.sample, fold.fitting).any()]
        folds = [fold for fold in folds if np.isin(self.sample, fold.held_out).any()]
        held_out = [self.sample[np.isin(self.sample, fold.held_out)] for fold in folds]
        found = [self.measure(self._fit_parts(fold.fitting), fold.held_out) for fold in folds]
        comparison, valid = _join(found)
        novelties = [self.novelties(fold.fitting, rows) for fold, rows in zip(folds, held_out, strict=True)]
        scorer = fit_scorer(comparison, valid, self.trust, self.is_flag, self.wandering(), self.windows_seen)
        scores = calibration_scores(scorer, comparison, torch.cat(novelties))
        return self._fit_parts(self.rows), scorer, np.concatenate(held_out), scores.double().numpy()

    def novelties(self, fitting: np.ndarray, rows: np.ndarray) -> Tensor:
        """For each of `rows`, how many of its cells are of a sort that the `fitting` rows never showed."""
        counts = np.zeros(len(rows), np.float32)
        for column, cells in zip(self.schema.columns, self.examples.readings.values.T, strict=False):
            gaps = np.isnan(cells[rows])
            counts += gaps & (not np.isnan(cells[fitting]).any())
            if not column.continuous:
                seen = np.unique(cells[fitting])
                counts += ~gaps & ~np.isin(cells[rows], seen[column.level_of(seen) >= 0])
        return torch.from_numpy(counts)

    def measure(self, parts: Parts, rows: np.ndarray) -> tuple[Comparison, Tensor]:
        """How the rows compare, and for each of their features whether it is there."""
        found, size = [], max(1, BATCH_VALUES // self.schema.width)
        for batch in zip(*(part.split(size) for part in self.signals_of(rows)), strict=True):
            signals = Signals(*batch)
            summary = parts.statistics(signals, parts.forecaster(signals))
            found.append((parts.neighbours(summary), summary.valid))
        return _join(found)

    def wandering(self) -> Tensor:
        """How far the levels' wandering alone may take a window from its neighbours."""
        reach = self._level_weights() * self.trust
        return (reach**2 * (1 - self.trust ** (1 / 3)) * ~self.is_flag).sum().sqrt()

    def _level_weights(self) -> Tensor:
        return (self.trust / FULL_TRUST).clamp(max=1)

    def _fit_parts(self, rows: np.ndarray) -> Parts:
        signals, history = self.signals_of(rows), self.schema.history_rows
        lags = int(np.clip(len(self.rows) // ROWS_FOR_A_LAG, 1, max(1, min(history // 2, MAX_LAGS))))
        forecaster, errors = self._fit_forecaster(signals, lags)
        covariance = errors.T @ errors / len(errors)
        variances, axes = torch.linalg.eigh(covariance + 0.05 * torch.eye(len(covariance)))

        # The stored windows are spread evenly over time, and have a whole past if enough rows do.
        count = int(np.clip(REFERENCE_VALUES // len(self.trust), *REFERENCES))
        filled = signals.present.mean((1, 2))
        whole = torch.nonzero(filled >= ENOUGH * filled.quantile(0.75))[:, 0]
        chosen = whole[torch.linspace(0, len(whole) - 1, min(count, len(whole))).long()]
        stored = Signals(*(part[chosen] for part in signals))
        lengths = torch.tensor(window_sizes(history))
        usual = torch.stack([stored.present[:, :, :size].mean((0, 2)) for size in lengths], 1)
        state = {
            "trust": self.trust,
            "needed": (ENOUGH * usual * lengths).floor().clamp(min=1) - 0.5,
            "floors": torch.full((2, len(self.trust), len(lengths)), 1e-12),
            "whitening": ((axes / variances.sqrt()) @ axes.T).float() * self.trust**JUMPINESS,
        }
        forecast = forecaster(stored)
        first = Statistics(state, history, lags)(stored, forecast)
        sizes = known(first.features[:, STEP : DEVIATION + 1].exp(), first.valid).nanmean(0).nan_to_num()
        state["floors"] = 0.3 * sizes + torch.where(self.is_flag, FLAG_FLOOR, LEAST_STEP)
        statistics = Statistics(state, history, lags)
        summary = statistics(stored, forecast)
        medians = known(summary.features, summary.valid).nanmedian(0).values.nan_to_num()
        weights = torch.ones_like(medians)
        weights[HIGHEST:], weights[STEP:, :, 0] = 0.5, 0
        weights[LEVEL] *= self._level_weights()
        weights[DEVIATION] *= self.trust.sqrt()
        weights[STEP:] *= self.trust.sqrt()  # a channel whose level wanders is unsteady in other ways too
        weights[ERROR, :, :1] = torch.where(self.is_flag, 1, forecaster.noise)
        compared = torch.tensor([OF_ROWS, *[OF_WINDOWS] * (len(lengths) - 1)])
        state = {
            "medians": medians,
            "compared": compared,
            "weights": choose(weights[None], compared),
            "references": choose((summary.features - medians) * summary.valid * weights, compared),
            "whitening": self._level_whitening(signals),
        }
        return Parts(forecaster, statistics, Neighbours(state))

    def _level_whitening(self, signals: Signals) -> Tensor:
        """The fewer independent windows of a length there are, the less their correlations are believed."""
        lengths = window_sizes(self.schema.history_rows)
        pool = pooling(lengths, self.schema.history_rows + 1)
        levels = (signals.adjusted @ pool) / (signals.present @ pool).clamp(min=1) + signals.level
        levels = (levels * self.trust).asinh().permute(2, 1, 0).double()
        levels = levels - levels.mean(2, keepdim=True)
        deviations = levels.square().mean(2, keepdim=True).sqrt()
        levels = levels / (deviations + 1e-9)
        belief = (0.98 - 2 * torch.tensor(lengths) / len(self.rows)).clamp(min=0)[:, None, None]
        correlations = levels @ levels.mT / levels.shape[2] * belief
        correlations.diagonal(dim1=1, dim2=2).fill_(1)
        variances, axes = torch.linalg.eigh(correlations)
        spreads = (deviations + torch.where(self.is_flag, FLAG_FLOOR, LEAST_SPREAD)) / self.trust
        return (axes / variances.sqrt()[:, None] / spreads).float()

    def _fit_forecaster(self, signals: Signals, lags: int) -> tuple[Forecaster, Tensor]:
        """Ridge regression for each channel, and its errors in deviations, [rows, channels]."""
        present, target = signals.present[:, :, 0].T.double(), signals.adjusted[:, :, 0].T.double()
        terms = [signals.adjusted[:, :, 1 : lags + 1], signals.level, torch.ones_like(signals.level)]
        design = torch.cat(terms, 2).transpose(0, 1).double()
        weights = present * (0.01 + signals.present[:, :, 1 : lags + 1].amin(2).T)  # whole pasts count most
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-9)
        weighted = (design * weights[:, :, None]).transpose(1, 2)
        moments = weighted @ design
        spread = (weights * target**2).sum(1, keepdim=True).sqrt()
        penalty = (1e-3 * spread**2 + 1e-12).repeat(1, lags + 2)
        # No pull towards an unsure level.
        penalty[:, lags] += (1 / self.trust[:, 0] - 1) * moments[:, lags, lags]
        fitted = torch.linalg.solve(moments + penalty.diag_embed(), weighted @ target[:, :, None])
        errors = (target - (design @ fitted)[:, :, 0]) * present
        # The floor keeps a signal with no noise from turning float32's rounding into errors.
        floor = (0.02 * spread).clamp(min=1e-6)
        noise = torch.maximum((weights * errors**2).sum(1, keepdim=True).sqrt(), floor)
        noise = torch.where(self.is_flag, 1.0, torch.where(spread > 0, noise, 1.0))
        state = {
            "weights": fitted[:, :lags].transpose(1, 2),
            "pull": fitted[:, lags],
            "bias": fitted[:, lags + 1],
            "noise": noise,
            "spread": spread,
            "vagueness": self.trust**-0.5,
        }
        return Forecaster({name: value.float() for name, value in state.items()}), (errors / noise).T


def _join(found: Sequence[tuple[Comparison, Tensor]]) -> tuple[Comparison, Tensor]:
    comparisons, valid = zip(*found, strict=True)
    return Comparison(*map(torch.cat, zip(*comparisons, strict=True))), torch.cat(valid)
