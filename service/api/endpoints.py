"""The endpoints: each reads a request, has it run by a served model, and writes the reply."""

import asyncio
from collections.abc import Awaitable
from typing import Any
from urllib.parse import quote

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.service.api import binary_bodies
from flowgauge.service.api.binary_bodies import ARROW, NPY
from flowgauge.service.api.json_bodies import dump, dump_in_slices
from flowgauge.service.api.protocol import (
    ExplainRequest,
    SampleRequest,
    ScoreRequest,
    TransformRequest,
    validate,
)
from flowgauge.service.api.reading import Reader, media_type
from flowgauge.service.http.calls import JSON, Call, HttpError, Reply
from flowgauge.service.runtime.batcher import Outputs
from flowgauge.service.runtime.registry import Registry
from flowgauge.service.runtime.runner import Runner

UNSEEN = "(other)"  # all that the model knows of a new category


class Endpoints:
    def __init__(self, registry: Registry, reader: Reader) -> None:
        self._registry = registry
        self._reader = reader

    async def log_prob(self, call: Call) -> Reply:
        kind = media_type(call)
        request, runner, rows = await self._reader.rows(call, ScoreRequest, kind)
        fields = await judge(call, runner, rows, request.false_alarm_rate)
        if (kind := _reply_type(call, kind)) != JSON:
            return _binary_reply(fields, kind, runner)
        fields["model"] = runner.label
        return Reply(await dump_in_slices(fields) if call.is_bulk else dump(fields))

    async def explain(self, call: Call) -> Reply:
        request, runner, rows = await self._reader.rows(call, ExplainRequest, media_type(call))
        inputs = request.inputs.copy()
        fields = await judge(call, runner, rows, request.false_alarm_rate, request.top)
        for row, reasons in zip(inputs, fields["reasons"], strict=False):  # binary bodies have no inputs
            _restore_unseen(reasons, row, runner.schema)
        return Reply(await dump_in_slices({**fields, "model": runner.label}))

    async def sample(self, call: Call) -> Reply:
        if media_type(call) != JSON:
            raise HttpError(415, "/sample takes a JSON body")
        if call.query:
            raise InputError("the options of /sample go in the body and not in the URL")
        request = validate(SampleRequest, await self._reader.json(call, call.body or b"{}"))
        runner = self._reader.pick(call, request.model)
        kind = _reply_type(call, JSON)
        if kind != JSON and runner.schema.kind != "table":
            raise HttpError(406, "sampled images come as JSON only")
        rows, log_prob = await self.draw(call, runner, request, as_json=kind == JSON)
        if kind != JSON:
            return await asyncio.to_thread(_binary_samples, rows, log_prob, kind, runner)
        fields = {"samples": rows, "log_prob": log_prob, "model": runner.label}
        return Reply(await dump_in_slices(fields) if call.is_bulk else dump(fields))

    def draw(self, call: Call, runner: Runner, request: SampleRequest, as_json: bool) -> Awaitable[Outputs]:
        if request.context is not None:
            contexts = request.context if isinstance(request.context, list) else [request.context]
            if not all(isinstance(context, dict) for context in contexts):
                raise InputError("the field 'context' must be an object, or a list of one object per row")
        self._reader.admit(call, runner, request, request.n)
        return runner.run("sample", call, request, request.n, as_json)

    async def encode(self, call: Call) -> Reply:
        return await self._transform(call, "encode", "latent")

    async def decode(self, call: Call) -> Reply:
        if media_type(call) != JSON:
            raise HttpError(415, "/decode takes a JSON body")
        return await self._transform(call, "decode", "outputs")

    async def _transform(self, call: Call, operation: str, result: str) -> Reply:
        request, runner, rows = await self._reader.rows(call, TransformRequest, media_type(call))
        layers = await runner.run(operation, call, rows, len(rows), request.layers) if len(rows) else [[]]
        fields = {result: layers[-1], **({"layers": tuple(layers)} if request.layers else {})}
        return Reply(await dump_in_slices({**fields, "model": runner.label}))

    async def models(self, call: Call) -> Reply:
        return Reply(
            dump({"models": [runner.model.describe() for runner in self._registry.runners.values()]})
        )


async def judge(call: Call, runner: Runner, rows: Any, rate: float | None, top: int = 0) -> dict[str, Any]:
    """The verdicts on admitted rows, at `rate` or the model's own, with the `top` reasons if any."""
    if rate is not None:
        runner.model.calibration.check_rate(rate)
    if not len(rows):
        outputs: Outputs = [np.empty(0)] * 3 + [np.empty(0, bool), []]
    elif top:
        outputs = await runner.run("explain", call, rows, len(rows), top)
    else:
        outputs = await runner.run("log_prob", call, rows, len(rows), call.is_monitored)
    is_ood = outputs[3] if rate is None else np.asarray(outputs[2]) <= rate
    fields = {"log_prob": outputs[0], "score": outputs[1], "p_value": outputs[2], "is_ood": is_ood}
    return {**fields, "reasons": outputs[4]} if top else fields


def _restore_unseen(reasons: list[dict[str, Any]], row: list | dict, schema: Any) -> None:
    """Show the caller's own text."""
    names = schema.names if len(row) == schema.width else schema.source_names
    cells = row if isinstance(row, dict) else dict(zip(names, row, strict=True))
    for reason in reasons:
        if reason["value"] == UNSEEN and isinstance(text := cells.get(reason["column"]), str):
            reason["value"] = text


def _reply_type(call: Call, request_type: bytes) -> bytes:
    """The first of our formats that the Accept header names, or else that of the request."""
    accept = call.headers.get(b"accept", b"*/*")
    if accept != b"*/*" and (named := [kind for kind in (JSON, NPY, ARROW) if kind in accept]):
        return min(named, key=accept.index)
    return request_type if request_type in (NPY, ARROW) else JSON


def _binary_reply(fields: dict[str, Any], kind: bytes, runner: Runner) -> Reply:
    write = binary_bodies.write_npy if kind == NPY else binary_bodies.write_arrow
    return Reply(write(fields), kind, 200, ((b"x-flowgauge-model", quote(runner.label, ":").encode()),))


def _binary_samples(rows: np.ndarray, log_prob: np.ndarray, kind: bytes, runner: Runner) -> Reply:
    frame = runner.schema.to_frame(rows)
    if kind == ARROW:
        if "log_prob" in frame:
            raise HttpError(
                406, "this model has a column called log_prob, so its samples come as JSON or .npy"
            )
        fields = {str(name): column for name, column in frame.items()}
    elif all(dtype.kind in "fiub" for dtype in frame.dtypes):
        fields = {"samples": frame.to_numpy(np.float64, na_value=np.nan)}
    else:
        raise HttpError(406, "this model has text columns, so its samples come as JSON or Arrow")
    return _binary_reply({**fields, "log_prob": log_prob}, kind, runner)
