"""The verdicts on one request's rows, with their reasons or their lines in the flagged-row log."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgauge.models.calibration import Verdicts
from flowgauge.service.api.protocol import ExplainRequest
from flowgauge.service.api.reading import Submission
from flowgauge.service.api.row_errors import with_gaps, without
from flowgauge.service.http.calls import Call
from flowgauge.service.runtime.runner import Runner

if TYPE_CHECKING:
    from flowgauge.models.model import Model

NO_VERDICTS = Verdicts(np.empty(0), np.empty(0), np.empty(0), np.empty(0, bool))


async def judge(
    call: Call, submission: Submission, rate: float | None, monitor: bool = True, maps: bool = False
) -> dict[str, Any]:
    """The four outputs by name, at `rate` or the model's own, and the `maps` if they are asked for."""
    runner, sent, rows, history, ids, errors = submission
    calibration, monitor = runner.model.calibration, monitor and call.is_monitored
    if rate is not None:
        calibration.check_rate(rate)
    if (log := runner.flagged_log if monitor else None) and sent is rows:
        sent = sent.copy()  # converting a list empties it
    shadow = runner.shadow if monitor else None
    excerpt = shadow and shadow.choose(sent, history)
    outputs = await runner.run("log_prob", call, rows, len(rows), monitor) if len(rows) else NO_VERDICTS
    # A model of defects adds its findings as a fifth.
    fields = {"log_prob": outputs[0], "score": outputs[1], "p_value": outputs[2], "is_ood": outputs[3]}
    if shadow and excerpt:
        shadow.add(excerpt, fields["is_ood"])
    if errors and monitor:
        runner.metrics.count_refused(len(errors))
    if log and np.any(fields["is_ood"]):
        ids = without(ids, errors) if ids and errors else ids
        entry = runner.model, call.request_id.decode(), sent, Verdicts(**fields), ids
        await _aside_if_slow(call, runner, log.write, *entry)
    if rate is not None:
        fields["is_ood"] = calibration.is_ood(np.asarray(fields["p_value"]), rate)
    if maps:
        fields["maps"] = await asyncio.to_thread(_drawn, runner.model, outputs[-1], rate)
    return fields


async def _aside_if_slow(call: Call, runner: Runner, work: Callable[..., Any], *arguments: Any) -> Any:
    """In a thread, unless the hand-over would cost more than the work."""
    if call.is_bulk or runner.schema.is_costly:
        return await asyncio.to_thread(work, *arguments)
    return work(*arguments)


def _drawn(model: "Model", findings: Any, rate: float | None) -> list[dict[str, Any]]:
    return [found.to_json() for found in model.with_maps().maps(findings, rate)]


async def judge_with_reasons(call: Call, submission: Submission, request: ExplainRequest) -> dict[str, Any]:
    """The four outputs, and the reasons of every row or of the most unusual ones."""
    runner, sent, rows = submission[:3]
    if isinstance(rows, list) and rows:
        rows = await runner.convert(rows.copy())
    fields = await judge(call, Submission(runner, sent, rows), request.false_alarm_rate, monitor=False)
    chosen = np.arange(len(rows))
    if request.most_unusual:
        ranking = chosen if request.in_order else np.argsort(np.negative(fields["score"]), kind="stable")
        chosen = ranking[: request.most_unusual]
    reasons: list[Any] = [()] * len(rows)
    shown = []
    errors = submission.errors or {}
    places = without(list(range(len(rows) + len(errors))), errors)  # in the request
    if len(chosen):
        (found,) = await runner.run("explain", call, rows[chosen], len(chosen), request.top)
        cells = await _aside_if_slow(call, runner, runner.schema.as_sent, sent, chosen.tolist())
        for index, own, row in zip(chosen.tolist(), found, cells, strict=True):
            runner.schema.quote(own, row)
            reasons[index] = own
            shown.append({"index": places[index], "row": row})
    fields = joined(fields | {"reasons": reasons}, submission)
    return fields | ({"most_unusual": shown} if request.most_unusual else {})


def joined(fields: dict[str, Any], submission: Submission) -> dict[str, Any]:
    """The outputs with an entry for each of the request's rows, and its ids and errors if it wants them."""
    if (errors := submission.errors) is not None:
        fields = {name: with_gaps(values, errors) for name, values in fields.items()}
        fields["errors"] = [errors.get(index) for index in range(len(fields["score"]))]
    if submission.ids is not None:
        fields["ids"] = submission.ids
    return fields
