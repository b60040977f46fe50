"""Fit the score of a time series. Every part has a closed form, so each fold can have its own.

The constants were chosen on every second series of each family in benchmarks/series.py.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.series.channels import Signals
from flowgauge.models.series.fitted import window_sizes
from flowgauge.models.series.forecaster import Forecaster
from flowgauge.models.series.scorer import Neighbours, Scorer
from flowgauge.models.series.statistics import DEVIATION, ERROR, HIGHEST, LEVEL, REPEATS, STEP, Statistics
from flowgauge.training.series.channels import fit_channels
from flowgauge.training.series.examples import Examples
from flowgauge.training.split import Split

ROWS_FOR_A_LAG = 40
MAX_LAGS = 64
LEAST_TRUST = 0.02  # so that a gross shift shows even in a channel that wanders
STRETCHES = 6  # whose levels are compared, to see whether a channel wanders
FULL_TRUST = 0.5  # below this, a level fades from the distance to neighbours, whose scale would restore it
ENOUGH = 0.75  # of the values that a window usually has
REFERENCE_VALUES, REFERENCES = 12_000, (256, 1024)  # stored windows times channels, and the windows' range
# The weights of the views, in the order of VIEWS, and of the window lengths, in the lasting sum.
LASTING, LENGTHS = (2, 1, 2, 2, 2), (1, 1, 2, 2)
SUDDEN = (1, 1, 0, 1, 0)
LASTING_QUANTILE, SUDDEN_QUANTILE = 0.995, 0.99
LASTING_MARGIN = 1.5  # beyond its quantile, over the root of the number of whole windows in training
# Smaller differences than these count for little, however steady training was. The unit is a channel's scale.
LEAST_STEP, LEAST_SPREAD, LEAST_REPEATS, FLAG_FLOOR = 0.01, 0.02, 0.05, 0.5
BATCH_VALUES = 500_000


class Measures(NamedTuple):
    """The inputs of `Scorer.views`, and for each feature whether it is there."""

    centred: Tensor
    squares: Tensor
    surprise: Tensor
    valid: Tensor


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
        self.channels = fit_channels(
            self.schema, examples.readings.take(self.rows), examples.progress[self.rows]
        )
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
        progress = self.examples.progress[rows]
        stretches = (
            self.examples.readings.values[rows, -1] * STRETCHES
            + (progress / (progress.max() + 1e-9) * STRETCHES) // 1
        )
        groups = torch.from_numpy(np.unique(stretches, return_inverse=True)[1])
        present = signals.present[:, :, 0]
        values = (signals.adjusted + signals.level)[:, :, 0] * present
        empty = torch.zeros(int(groups.max()) + 1, values.shape[1])
        counts = empty.index_add(0, groups, present)
        means = empty.index_add(0, groups, values) / counts.clamp(min=1)
        overall = values.sum(0) / present.sum(0).clamp(min=1)
        within = ((values - means[groups]) ** 2 * present).sum(0) / (
            present.sum(0) - (counts > 0).sum(0)
        ).clamp(min=1)
        total = ((values - overall) ** 2 * present).sum(0) / (present.sum(0) - 1).clamp(min=1)
        return ((within + 1e-9) / (total + 1e-9)).pow(3).clamp(LEAST_TRUST, 1)[:, None]

    def fit(self) -> tuple[Parts, Scorer, np.ndarray, np.ndarray]:
        """The parts and the scorer. Then rows, with their scores from parts that saw nothing of them."""
        folds = [
            fold
            for fold in self.folds
            if all(np.isin(self.sample, rows).any() for rows in (fold.fitting, fold.held_out))
        ]
        held_out = [self.sample[np.isin(self.sample, fold.held_out)] for fold in folds]
        found = [self.measure(self._fit_parts(fold.fitting), fold.held_out) for fold in folds]
        measures = Measures(*map(torch.cat, zip(*found, strict=True)))
        novelties = [self.novelties(fold.fitting, rows) for fold, rows in zip(folds, held_out, strict=True)]
        scorer = self._fit_scorer(measures)
        scores = scorer(scorer.views(*measures[:3]), torch.cat(novelties))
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

    def measure(self, parts: Parts, rows: np.ndarray) -> Measures:
        found, size = [], max(1, BATCH_VALUES // self.schema.width)
        for batch in zip(*(part.split(size) for part in self.signals_of(rows)), strict=True):
            signals = Signals(*batch)
            summary = parts.statistics(signals, parts.forecaster(signals))
            found.append((*parts.neighbours(summary), summary.surprise, summary.valid))
        return Measures(*map(torch.cat, zip(*found, strict=True)))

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
            "whitening": (axes / variances.sqrt()).T.float(),
        }
        forecast = forecaster(stored)
        first = Statistics(state, history, lags)(stored, forecast)
        sizes = _known(first.features[:, STEP : DEVIATION + 1].exp(), first.valid).nanmean(0).nan_to_num()
        state["floors"] = 0.3 * sizes + torch.where(self.is_flag, FLAG_FLOOR, LEAST_STEP)
        statistics = Statistics(state, history, lags)
        summary = statistics(stored, forecast)
        medians = _known(summary.features, summary.valid).nanmedian(0).values.nan_to_num()
        weights = torch.ones_like(medians)
        weights[HIGHEST:], weights[ERROR:STEP], weights[STEP:, :, 0] = 0.5, 0, 0
        weights[LEVEL] *= (self.trust / FULL_TRUST).clamp(max=1)
        weights[DEVIATION] *= self.trust.sqrt()
        weights[ERROR, :, :1] = torch.where(self.is_flag, 1, forecaster.noise)
        references = ((summary.features - medians) * summary.valid * weights).permute(3, 0, 1, 2)
        neighbours = Neighbours({"medians": medians, "weights": weights, "references": references})
        return Parts(forecaster, statistics, neighbours)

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
        penalty[:, lags] += (1 / self.trust[:, 0] - 1) * moments[
            :, lags, lags
        ]  # no pull towards an unsure level
        fitted = torch.linalg.solve(moments + penalty.diag_embed(), weighted @ target[:, :, None])
        errors = (target - (design @ fitted)[:, :, 0]) * present
        # The floor keeps a signal with no noise from turning float32's rounding into errors.
        noise = torch.maximum((weights * errors**2).sum(1, keepdim=True).sqrt(), 0.02 * spread).clamp(
            min=1e-6
        )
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

    def _fit_scorer(self, measures: Measures) -> Scorer:
        sizes = _known(measures.centred.abs(), measures.valid)
        # For a normal variable both terms are its deviation. The second serves long tails.
        tails = torch.stack([part.nanquantile(0.99, 0) for part in sizes.unbind(1)]) / 2.6
        spreads = torch.maximum(sizes.square().nanmean(0).sqrt(), tails).nan_to_num(1.0)
        spreads += torch.where(self.is_flag, FLAG_FLOOR, LEAST_SPREAD)
        spreads[LEVEL] /= self.trust
        spreads[ERROR, :, 1:] /= self.trust.sqrt()
        spreads[REPEATS] += LEAST_REPEATS
        lasting = torch.tensor(LASTING)[:, None] * torch.tensor(LENGTHS)
        lasting[-1, 0] = 0  # a single repeat is common enough
        sudden = torch.tensor(SUDDEN)[:, None] * torch.tensor([1, 0, 0, 0])
        shares = torch.stack([weights.flatten() / weights.sum() for weights in (lasting, sudden)], 1)
        state = {"spreads": spreads, "shares": shares}
        views = Scorer(state).views(*measures[:3])
        known = _known(views, measures.valid.amax(2))
        typical = known.nanmedian(0).values.nan_to_num()
        upper = (2 * (known - typical).clamp(min=0).square().nanmean(0)).sqrt()
        widths = (upper + 0.1 * known.square().nanmean(0).sqrt() + 0.003).nan_to_num(1.0)
        widths[2:] = 1  # the views of single channels are in spreads already
        state |= {"typical": typical, "widths": widths}
        lasting, sudden = (Scorer(state).evidence(views).flatten(1) @ shares).unbind(1)
        margin = 1 + LASTING_MARGIN / self.windows_seen**0.5
        limits = [margin * lasting.quantile(LASTING_QUANTILE), sudden.quantile(SUDDEN_QUANTILE)]
        return Scorer(state | {"shares": shares / torch.stack(limits).clamp(min=0.2)})


def _known(values: Tensor, valid: Tensor) -> Tensor:
    return torch.where(valid > 0, values, torch.nan)
