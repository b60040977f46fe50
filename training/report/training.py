"""The report that is saved with each version. It is made from the model alone."""

from typing import Any

import numpy as np

from flowgauge.models.model import Model
from flowgauge.training.pipeline import pipeline
from flowgauge.training.report.charts import Axis, Chart, Series, percent
from flowgauge.training.report.pages import render
from flowgauge.training.report.rates import CHANCE, chance_range, describe, random_halves


def training_report(model: Model, label: str, created: str) -> str:
    """`label` is the model's name and version."""
    training = model.manifest["training"]
    summary = training["summary"]
    checks = {
        "random halves": random_halves(model.calibration.scores),
        "later rows, calibrated on earlier ones": summary["later_rows"],
    }
    p_values = model.calibration.p_values(np.array([entry["score"] for entry in summary["unusual"]]))
    return render(
        "training.html",
        model=label,
        created=created,
        manifest=model.manifest,
        unit=model.schema.unit,
        columns=model.schema.columns,
        loss=_loss_chart(training["validation_loss"]),
        rate_chart=_rate_chart(checks),
        checks={name: _judged(check) for name, check in checks.items()},
        drifts=any(entry["too_many"] for entry in _judged(summary["later_rows"])),
        forward_test="forward_test" in training and describe(training["forward_test"]),
        chance=CHANCE,
        summary=summary,
        unusual=list(zip(summary["unusual"], p_values.tolist(), strict=True)),
        **pipeline(model.schema.kind).report_values(model),
    )


def _loss_chart(curve: list[tuple[int, float]]) -> Chart | None:
    if len(curve) < 2:
        return None
    steps, losses = np.array(curve).T
    best, margin = losses.argmin(), 0.05 * np.ptp(losses)
    return Chart(
        "Validation loss by training step",
        Axis("training step", 0, steps[-1]),
        Axis("loss", losses.min() - margin, losses.max() + margin),
        [
            Series("validation loss", steps, losses),
            Series("weights kept", [steps[best]], [losses[best]], "second", "dots"),
        ],
    )


def _judged(check: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"rate": rate, "observed": flagged / check["fresh"], "too_many": flagged > most}
        for rate, flagged, most in zip(check["rates"], check["flagged"], chance_range(check)[1], strict=True)
    ]


def _rate_chart(checks: dict[str, dict[str, Any]]) -> Chart:
    halves = checks["random halves"]
    rates, least = halves["rates"], min(halves["rates"][0], 0.1)
    fewest, most = np.array(chance_range(halves)) / halves["fresh"]
    ticks = [rate for rate in (0.001, 0.01, 0.1, 0.5) if rate >= least]
    series = [
        Series("range of chance", np.r_[rates, rates[::-1]], np.r_[fewest, most[::-1]], "quiet", "area"),
        Series("as promised", rates, rates, "quiet", "dashed"),
    ]
    for (name, check), colour in zip(checks.items(), ("first", "second"), strict=False):
        observed = np.array(check["flagged"]) / check["fresh"]
        series.append(Series(name, check["rates"], observed, colour, "dots"))  # type: ignore[arg-type]
    return Chart(
        "Observed against promised false-alarm rate",
        Axis("promised rate", 0.8 * least, 0.6, least / 2, ticks, percent),
        Axis("observed rate", 0, 1, least / 2, [0, *ticks], percent),
        series,
    )
