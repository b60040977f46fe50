"""A series in the training report: its last rows with their scores and alarms, and a forecast fan."""

from typing import Any

import numpy as np
import torch

from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.model import Model
from flowgauge.models.series.module import SeriesModule
from flowgauge.training.report.charts import Axis, Chart, Series
from flowgauge.training.series.examples import Examples

SHOWN_ROWS, SHOWN_COLUMNS = 200, 4
FORECAST_ROWS, PATHS = 32, 100
FAN = (0.05, 0.25, 0.5, 0.75, 0.95)


def excerpt(examples: Examples, module: SeriesModule, windows: np.ndarray, seed: int) -> dict[str, Any]:
    """What the charts need of the longest series, for the manifest. The fan starts before its last rows."""
    schema, groups, cpu = examples.schema, examples.readings.groups(), torch.device("cpu")
    own = np.flatnonzero(groups == np.bincount(groups).argmax())
    rows, steps = own[-SHOWN_ROWS:], max(1, min(FORECAST_ROWS, len(own) // 4))
    given = [index for index, column in enumerate(schema.columns) if column.context]
    noise = np.random.default_rng(seed).standard_normal((PATHS, steps, module.density.noise_width))
    context = np.broadcast_to(examples.readings.values[own[-steps:]][:, given], (PATHS, steps, len(given)))
    evaluate = torch_engine(module, "evaluate", cpu, schema.chunk_rows).run
    sample = torch_engine(module, "sample", cpu, schema.chunk_rows).run
    past = examples.readings.take(own[:-steps][-schema.history_rows :])
    paths = np.ma.masked_invalid(schema.draw_paths(sample, np.dstack([noise, context]), past)[0])  # type: ignore[arg-type]
    numbers = [at for at, column in enumerate(schema.columns) if column.continuous and not column.context]

    def listed(values: np.ndarray) -> list[Any]:
        return np.where(np.isnan(values), np.array(None), values).tolist()

    def fan(index: int) -> np.ndarray:
        drawn = [step.compressed() for step in paths[:, :, index].T]
        return np.array([np.quantile(step if len(step) else [np.nan], FAN) for step in drawn]).T

    return {
        "scores": evaluate(np.asarray(windows[rows]))[1].tolist(),
        "columns": [
            {
                "name": schema.columns[at].name,
                "values": listed(examples.readings.values[rows, at]),
                "fan": listed(fan(at)),
            }
            for at in numbers[:SHOWN_COLUMNS]
        ],
    }


def report_section(model: Model) -> dict[str, Any]:
    shown = model.manifest["training"]["summary"]["excerpt"]
    scores, threshold = np.array(shown["scores"]), model.calibration.threshold()
    rows, alarms = np.arange(1 - len(scores), 1), scores > threshold
    across = Axis("rows before the last", int(rows[0]), 0)
    score_chart = Chart(
        "The score of the last training rows",
        across,
        Axis("score", 0, 1.1 * max(scores.max(), threshold)),
        [
            Series("score", rows, scores),
            Series("threshold", rows[[0, -1]], [threshold] * 2, "quiet", "dashed"),
            Series("alarm", rows[alarms], scores[alarms], "second", "dots"),
        ],
    )
    charts = {}
    for column in shown["columns"]:
        values, fan = np.array(column["values"], float), np.array(column["fan"], float)
        known, drawn = ~np.isnan(values), ~np.isnan(fan[0])
        ahead, fan = rows[-fan.shape[1] :][drawn], fan[:, drawn]
        if not known.any():
            continue
        outline, every = np.r_[ahead, ahead[::-1]], np.r_[values[known], fan.ravel()]
        series = [
            Series("90% of forecasts", outline, np.r_[fan[0], fan[-1, ::-1]], "quiet", "area"),
            Series("50% of forecasts", outline, np.r_[fan[1], fan[-2, ::-1]], "second", "area"),
            Series("values", rows[known], values[known]),
            Series("alarm", rows[alarms & known], values[alarms & known], "second", "dots"),
        ]
        name = column["name"]
        charts[name] = Chart(f"The last values of {name}", across, Axis("", every.min(), every.max()), series)
    return {"own_section": "series.html", "score_chart": score_chart, "series_charts": charts}
