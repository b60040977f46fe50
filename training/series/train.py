"""From a time series' normal rows to a calibrated model."""

import numpy as np
import torch

from flowgauge.models.calibration import Calibration
from flowgauge.models.manifest import Manifest
from flowgauge.models.model import Model
from flowgauge.models.series.module import SeriesModule
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.provenance import remember
from flowgauge.training.record import training_entry
from flowgauge.training.report.summary import most_unusual
from flowgauge.training.series.density import fit_series_density
from flowgauge.training.series.examples import Examples
from flowgauge.training.series.report import excerpt
from flowgauge.training.series.scoring import ScoreFitter
from flowgauge.training.split import Split


def train_series(examples: Examples, split: Split, options: Options) -> Model:
    schema, rate = examples.schema, options.false_alarm_rate
    earlier, later = _forward_scores(examples, split)
    fitter = ScoreFitter(examples, split.folds, split.fitting)
    parts, scorer, calibrating, scores = fitter.fit()
    density, inner, entry, curve = fit_series_density(
        schema, fitter.windows, fitter.channels, parts.forecaster, split, options
    )
    module = SeriesModule(fitter.channels, *parts, scorer, density).cpu().eval()
    summary = most_unusual(examples.positions[calibrating], scores, len(scores))
    summary["excerpt"] = excerpt(examples, module, fitter.windows, options.seed)
    training = training_entry(examples, split, options, curve, summary, earlier, later)
    training["fitted_rows"] = remember(schema.current_cells(examples.readings.values), split.fitting)
    manifest: Manifest = {
        "schema": schema.to_manifest(),
        "density": entry,
        "innovations": TableSchema(inner, [column.source for column in inner], True).to_manifest(),
        "scorer": {"name": str(scorer.name)},
        "calibration": Calibration.fit(scores, rate, split.method).to_manifest(),
        "training": training,
    }
    return Model(module, manifest, device=str(distributed.training_device(options.device)))


def _forward_scores(examples: Examples, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """With only the earlier rows fitted: their calibration scores, and the scores of the later rows."""
    fitter = ScoreFitter(examples, split.forward_folds, split.fitting)
    parts, scorer, _, earlier = fitter.fit()
    later = np.setdiff1d(fitter.sample, fitter.rows)
    scores = scorer(fitter.measure(parts, later)[0], fitter.novelties(fitter.rows, later))
    return earlier, scores.to(torch.float64).numpy()
