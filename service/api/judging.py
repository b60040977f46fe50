"""The verdicts on one request's rows, with their reasons or their lines in the flagged-row log."""

import asyncio
from typing import Any

import numpy as np

from flowgauge.models.calibration import Verdicts
from flowgauge.service.api.protocol import ExplainRequest
from flowgauge.service.api.reading import Submission
from flowgauge.service.http.calls import Call

_NO_VERDICTS = Verdicts(np.empty(0), np.empty(0), np.empty(0), np.empty(0, bool))


async def judge(
    call: Call, submission: Submission, rate: float | None, monitor: bool = True
) -> dict[str, Any]:
    """The four outputs by name, at `rate` or the model's own."""
    runner, sent, rows = submission
    calibration, monitor = runner.model.calibration, monitor and call.is_monitored
    if rate is not None:
        calibration.check_rate(rate)
    if (log := runner.flagged_log if monitor else None) and sent is rows:
        sent = sent.copy()  # converting a list empties it
    outputs = await runner.run("log_prob", call, rows, len(rows), monitor) if len(rows) else _NO_VERDICTS
    fields = dict(zip(Verdicts._fields, outputs, strict=True))
    if log and np.any(fields["is_ood"]):
        entry = runner.model, call.request_id.decode(), sent, Verdicts(*outputs)
        if call.is_bulk or runner.schema.is_costly:
            await asyncio.to_thread(log.write, *entry)
        else:
            log.write(*entry)
    if rate is not None:
        fields["is_ood"] = calibration.is_ood(np.asarray(fields["p_value"]), rate)
    return fields


async def judge_with_reasons(call: Call, submission: Submission, request: ExplainRequest) -> dict[str, Any]:
    """The four outputs, and the reasons of every row or of the most unusual ones."""
    runner, sent, rows = submission
    if isinstance(rows, list) and rows:
        rows = await runner.convert(rows.copy())
    fields = await judge(call, Submission(runner, sent, rows), request.false_alarm_rate, monitor=False)
    chosen = np.arange(len(rows))
    if request.most_unusual:
        chosen = np.argsort(np.negative(fields["score"]), kind="stable")[: request.most_unusual]
    reasons: list[Any] = [()] * len(rows)
    shown = []
    if len(chosen):
        (found,) = await runner.run("explain", call, rows[chosen], len(chosen), request.top)
        cells = await asyncio.to_thread(runner.schema.as_sent, sent, chosen.tolist())
        for index, own, row in zip(chosen.tolist(), found, cells, strict=True):
            runner.schema.quote(own, row)
            reasons[index] = own
            shown.append({"index": index, "row": row})
    return fields | {"reasons": reasons} | ({"most_unusual": shown} if request.most_unusual else {})
