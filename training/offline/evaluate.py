"""How well a model tells labelled anomalies from normal rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from flowgauge.models.errors import InputError
from flowgauge.models.judge import Judge
from flowgauge.models.table.names import match_name
from flowgauge.training.data import read_labels
from flowgauge.training.defects.masks import MaskedPixels
from flowgauge.training.offline.formats import formats
from flowgauge.training.offline.knn_baseline import KnnBaseline
from flowgauge.training.offline.score import read_rows


@dataclass(frozen=True)
class Evaluation:
    labels: np.ndarray  # True for an anomaly
    scores: np.ndarray
    figures: dict[str, float]
    knn_scores: np.ndarray | None = None


def evaluate_file(
    model: Judge,
    data: Path,
    label: str,
    train: Path | None = None,
    history: Path | None = None,
    masks: Path | None = None,
) -> Evaluation:
    """With `train`, the file of training rows, kNN is measured too. With `masks`, so are the heat maps."""
    if masks is not None:
        model.with_maps()
    pixels = None if masks is None else MaskedPixels(masks)
    knn, cells = None, np.s_[:, : len(model.schema.columns)]  # a row's own cells come before its history
    if train is not None:
        if not model.schema.columns:
            raise InputError(f"--train compares with kNN on a table, not on {model.schema.unit}s")
        knn = KnnBaseline(model.schema.columns, (rows[cells] for _, rows in read_rows(model, train)))
    label_parts, verdict_parts, knn_parts = [], [], []
    for frame, rows in read_rows(model, data, history):
        label_parts.append(labels_in(model, frame, label))
        if pixels is None:
            verdicts = model.judge(rows)
        else:
            verdicts, maps = model.with_maps().judge_with_maps(rows, None)
            pixels.add(frame, label_parts[-1], maps)
        verdict_parts.append(verdicts)
        if knn is not None:
            knn_parts.append(knn.score(rows[cells]))
    labels = np.concatenate(label_parts)
    _, scores, _, flagged = map(np.concatenate, zip(*verdict_parts, strict=True))
    figures: dict[str, float] = {"rows": len(labels), "anomalies": int(labels.sum())}
    figures |= detection_figures(labels, scores, flagged, label)
    figures["promised_false_alarm_rate"] = model.calibration.false_alarm_rate
    if pixels is not None:
        figures |= pixels.figures()
    if knn is None:
        return Evaluation(labels, scores, figures)
    knn_scores = np.concatenate(knn_parts)
    figures["knn_auroc"] = float(roc_auc_score(labels, knn_scores))
    figures["knn_auprc"] = float(average_precision_score(labels, knn_scores))
    return Evaluation(labels, scores, figures, knn_scores)


def labels_in(model: Judge, frame: pd.DataFrame, label: str) -> np.ndarray:
    """True for each anomaly in a batch."""
    if (hint := formats(model.schema.kind).label_hint) and label not in frame:
        raise InputError(hint)
    column = match_name(label, list(frame.columns))
    if str(column) in model.schema.names:
        raise InputError(f"the model was trained on the label; train again with --ignore {column}")
    return read_labels(frame[column])


def detection_figures(
    labels: np.ndarray, scores: np.ndarray, flagged: np.ndarray, label: str
) -> dict[str, float]:
    if labels.all() or not labels.any():
        raise InputError(f"column {label!r} must mark both normal rows (0) and anomalies (1)")
    return {
        "auroc": float(roc_auc_score(labels, scores)),
        "auprc": float(average_precision_score(labels, scores)),
        "detection_rate": float(flagged[labels].mean()),
        "false_alarm_rate": float(flagged[~labels].mean()),
    }
