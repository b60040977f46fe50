"""The report of `flowgauge evaluate`: ROC and precision-recall curves."""

from pathlib import Path

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from flowgauge.models.errors import InputError
from flowgauge.models.judge import Judge
from flowgauge.training.offline.evaluate import Evaluation
from flowgauge.training.offline.knn_baseline import MOST_REFERENCES, NEIGHBOURS
from flowgauge.training.report.charts import Axis, Chart, Series, percent
from flowgauge.training.report.pages import render

GRID = 1000  # a curve keeps one point for each square of this grid that it passes through


def write_evaluation_report(out: Path, evaluation: Evaluation, model: Judge, data: Path) -> None:
    labels, figures = evaluation.labels, evaluation.figures
    prevalence = float(labels.mean())
    roc = [Series("chance", [0, 1], [0, 1], "quiet", "dashed")]
    precision_recall = [Series("chance", [0, 1], [prevalence] * 2, "quiet", "dashed")]
    for name, scores in (("kNN", evaluation.knn_scores), ("flowgauge", evaluation.scores)):
        if scores is not None:
            false_alarms, detections, _ = roc_curve(labels, scores)
            precision, recall, _ = precision_recall_curve(labels, scores)
            roc.append(_curve(name, false_alarms, detections))
            # Steps, so that the area under them is the AUPRC; straight lines would flatter ties.
            precision_recall.append(_curve(name, np.repeat(recall, 2)[1:-1], np.repeat(precision[:-1], 2)))

    recall, false_alarms = figures["detection_rate"], figures["false_alarm_rate"]
    roc.append(Series("the model's threshold", [false_alarms], [recall], "first", "dots"))
    if flagged := recall * prevalence + false_alarms * (1 - prevalence):
        point = [recall], [recall * prevalence / flagged]
        precision_recall.append(Series("the model's threshold", *point, "first", "dots"))
    page = render(
        "evaluation.html",
        model=model.label,
        created=model.manifest["created"],
        data=data.name,
        figures=figures,
        neighbours=NEIGHBOURS,
        most_references=MOST_REFERENCES,
        roc=Chart("ROC curves", _shares("normal rows flagged"), _shares("anomalies flagged"), roc),
        precision_recall=Chart(
            "Precision-recall curves",
            _shares("anomalies flagged (recall)"),
            _shares("flags that are right (precision)"),
            precision_recall,
        ),
    )
    try:
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"could not write {out}: {error.strerror}") from None


def _shares(title: str) -> Axis:
    return Axis(title, 0, 1, show=percent)


def _curve(name: str, x: np.ndarray, y: np.ndarray) -> Series:
    moves = np.r_[True, np.diff((np.c_[x, y] * GRID).round(), axis=0).any(1)]
    return Series(name, x[moves], y[moves], "second" if name == "kNN" else "first")
