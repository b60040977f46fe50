"""Two models on the same rows: their rates, the rows that only one of them flags, and why."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from flowgauge.models.calibration import Verdicts
from flowgauge.models.errors import InputError
from flowgauge.models.judge import Judge
from flowgauge.training.offline.evaluate import detection_figures, labels_in
from flowgauge.training.offline.formats import formats
from flowgauge.training.offline.score import REASONS, explain_as_sent, read_rows

LISTED_ROWS = 100  # for each model; explaining a row costs as much as scoring hundreds


def compare(first: Judge, second: Judge, data: Path, label: str | None = None) -> dict[str, Any]:
    (a, labels), (b, _) = _judge(first, data, label), _judge(second, data, label)
    if len(a.score) != len(b.score):
        raise InputError(f"the models read {data} differently: as {len(a.score)} and {len(b.score)} rows")
    models = []
    for model, own, other in ((first, a, b), (second, b, a)):
        alone = np.flatnonzero(own.is_ood & ~other.is_ood)
        listed = _list_rows(model, data, alone[np.argsort(-own.score[alone], kind="stable")[:LISTED_ROWS]])
        for entry in listed:
            at = entry["row"] - 1
            entry |= {"p_value": float(own.p_value[at]), "other_p_value": float(other.p_value[at])}
            entry |= {} if labels is None else {"is_anomaly": bool(labels[at])}
        columns = Counter(reason["column"] for entry in listed for reason in entry["reasons"][:1])
        models.append(
            {
                "model": model.label,
                "promised_false_alarm_rate": model.calibration.false_alarm_rate,
                "flagged": int(own.is_ood.sum()),
                "ood_rate": float(own.is_ood.mean()),
                **({} if labels is None else detection_figures(labels, own.score, own.is_ood, str(label))),
                "flagged_alone": len(alone),
                "main_reasons": dict(columns.most_common()),
                "rows_flagged_alone": listed,
            }
        )
    return {"rows": len(a.score), "disagreements": int((a.is_ood != b.is_ood).sum()), "models": models}


def _judge(model: Judge, data: Path, label: str | None) -> tuple[Verdicts, np.ndarray | None]:
    verdicts, labels = [], []
    for frame, rows in read_rows(model, data):
        verdicts.append(model.judge(rows))
        if label is not None:
            labels.append(labels_in(model, frame, label))
    joined = Verdicts(*map(np.concatenate, zip(*verdicts, strict=True)))
    return joined, np.concatenate(labels) if labels else None


def _list_rows(model: Judge, data: Path, wanted: np.ndarray) -> list[dict[str, Any]]:
    """For each of these positions in the file, the row's number from 1, its name if any, and its reasons."""
    found, start, identifiers = {}, 0, formats(model.schema.kind).identifiers
    for frame, rows in read_rows(model, data) if len(wanted) else ():
        own = [int(at) - start for at in wanted if start <= at < start + len(rows)]
        can_explain = own and model.schema.most_reasons
        explained = explain_as_sent(model, frame, rows, own, REASONS) if can_explain else [[]] * len(own)
        for at, reasons in zip(own, explained, strict=True):
            names = {name: frame[name].iloc[at] for name in identifiers if name in frame}
            found[start + at] = {"row": start + at + 1, **names, "reasons": reasons}
        start += len(rows)
    return [found[at] for at in wanted]
