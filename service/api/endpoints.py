"""The endpoints: each reads a request, has it run by a served model, and writes the reply."""

import asyncio
from collections.abc import Awaitable
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.errors import InputError
from flowgauge.service.api import ids
from flowgauge.service.api.bodies import binary_bodies
from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY
from flowgauge.service.api.bodies.json_bodies import dump, dump_in_slices
from flowgauge.service.api.bodies.media_types import media_type, reply_type
from flowgauge.service.api.judging import joined, judge, judge_with_reasons
from flowgauge.service.api.protocol import (
    ExplainRequest,
    SampleRequest,
    ScoreRequest,
    TransformRequest,
    validate,
)
from flowgauge.service.api.reading import Reader
from flowgauge.service.http.calls import JSON, Call, HttpError, Reply
from flowgauge.service.runtime.batcher import Outputs
from flowgauge.service.runtime.registry import Registry
from flowgauge.service.runtime.runner import Runner


class Endpoints:
    def __init__(self, registry: Registry, reader: Reader) -> None:
        self._registry = registry
        self._reader = reader
        self._forecasting = asyncio.Lock()  # a forecast holds the GIL, so two at once would gain nothing

    async def log_prob(self, call: Call) -> Reply:
        kind = media_type(call)
        request, submission = await self._reader.rows(call, ScoreRequest, kind)
        kind = reply_type(call, kind)
        if kind == NPY and (request.row_errors or submission.ids is not None):
            raise HttpError(406, "a .npy reply cannot hold ids or errors; ask for JSON or Arrow with Accept")
        if request.maps:
            submission.runner.model.with_maps()
            if kind != JSON:
                raise HttpError(406, "maps come as JSON only; ask for it with Accept")
        fields = await judge(call, submission, request.false_alarm_rate, maps=request.maps)
        fields = joined(fields, submission)
        if kind != JSON:
            return _binary_reply(_typed(fields) if kind == ARROW else fields, kind, submission.runner)
        fields["model"] = submission.runner.label
        return Reply(await dump_in_slices(fields) if call.is_bulk else dump(fields))

    async def explain(self, call: Call) -> Reply:
        request, submission = await self._reader.rows(call, ExplainRequest, media_type(call))
        fields = await judge_with_reasons(call, submission, request)
        return Reply(await dump_in_slices({**fields, "model": submission.runner.label}))

    async def sample(self, call: Call) -> Reply:
        if media_type(call) != JSON:
            raise HttpError(415, "/sample takes a JSON body")
        if call.query:
            raise InputError("the options of /sample go in the body and not in the URL")
        request = validate(SampleRequest, await self._reader.json(call, call.body or b"{}"))
        runner = self._reader.pick(call, request.model)
        kind = reply_type(call, JSON)
        if kind != JSON and not runner.schema.columns:
            raise HttpError(406, f"sampled {runner.schema.unit}s come as JSON only")
        rows, log_prob = await self.draw(call, runner, request, as_json=kind == JSON)
        if kind != JSON:
            return await asyncio.to_thread(_binary_samples, rows, log_prob, kind, runner)
        fields = {"samples": rows, "log_prob": log_prob, "model": runner.label}
        return Reply(await dump_in_slices(fields) if call.is_bulk else dump(fields))

    def draw(self, call: Call, runner: Runner, request: SampleRequest, as_json: bool) -> Awaitable[Outputs]:
        """The samples, for JSON or for `frame_of`, and their `log_prob`."""
        if request.context is not None:
            contexts = request.context if isinstance(request.context, list) else [request.context]
            if not all(isinstance(context, dict) for context in contexts):
                raise InputError("the field 'context' must be an object, or a list of one object per row")
        self._reader.admit(call, runner, request, request.n)
        if runner.schema.history_rows or request.history:
            self._reader.count(runner, len(request.history or ()), len(request.history or ()))
            return self._forecast(call, runner, request, as_json)
        return runner.run("sample", call, request, request.n, as_json)

    async def _forecast(self, call: Call, runner: Runner, request: SampleRequest, as_json: bool) -> Outputs:
        def work() -> Outputs:
            frame, log_prob = runner.model.forecast(
                request.n, request.seed, request.temperature, request.context, request.history
            )
            runner.metrics.count_sampled(request.n)
            return runner.schema.as_sent(frame, range(request.n)) if as_json else frame, log_prob

        async with self._forecasting:
            call.check_wanted()
            return await asyncio.to_thread(work)

    async def encode(self, call: Call) -> Reply:
        return await self._transform(call, "encode", "latent")

    async def decode(self, call: Call) -> Reply:
        if media_type(call) != JSON:
            raise HttpError(415, "/decode takes a JSON body")
        return await self._transform(call, "decode", "outputs")

    async def _transform(self, call: Call, operation: str, result: str) -> Reply:
        request, submission = await self._reader.rows(call, TransformRequest, media_type(call))
        runner, rows = submission.runner, submission.rows
        layers = await runner.run(operation, call, rows, len(rows), request.layers) if len(rows) else [[]]
        fields = {result: layers[-1], **({"layers": tuple(layers)} if request.layers else {})}
        return Reply(await dump_in_slices({**fields, "model": runner.label}))

    async def models(self, call: Call) -> Reply:
        return Reply(dump({"models": self._registry.describe()}))


def _typed(verdicts: dict[str, Any]) -> dict[str, pa.Array]:
    """For Arrow, with the same types even where every cell is null."""
    types = {"is_ood": pa.bool_(), "errors": pa.string()}
    return {
        name: ids.as_arrow(values) if name == "ids" else pa.array(values, types.get(name, pa.float64()))
        for name, values in verdicts.items()
    }


def _binary_reply(fields: dict[str, Any], kind: bytes, runner: Runner) -> Reply:
    write = binary_bodies.write_npy if kind == NPY else binary_bodies.write_arrow
    return Reply(write(fields), kind, 200, ((b"x-flowgauge-model", quote(runner.label, ":").encode()),))


def frame_of(samples: np.ndarray | pd.DataFrame, runner: Runner) -> pd.DataFrame:
    return samples if isinstance(samples, pd.DataFrame) else runner.schema.to_frame(samples)


def _binary_samples(rows: np.ndarray, log_prob: np.ndarray, kind: bytes, runner: Runner) -> Reply:
    frame = frame_of(rows, runner)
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
