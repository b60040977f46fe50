"""The Open Inference Protocol (KServe V2) over REST: another way to spell /log_prob and /sample."""

import asyncio
import math
import re
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

import flowgauge
from flowgauge.models.errors import InputError
from flowgauge.models.schema import Schema
from flowgauge.service.api.bodies import json_bodies
from flowgauge.service.api.bodies.tensors import InputTensor, datatype, read_tensors, write_tensor
from flowgauge.service.api.endpoints import Endpoints, frame_of
from flowgauge.service.api.judging import NO_VERDICTS, judge
from flowgauge.service.api.protocol import SampleRequest, ScoreRequest, validate
from flowgauge.service.api.reading import Reader, submit
from flowgauge.service.http.calls import Call, HttpError, Reply
from flowgauge.service.http.capacity import SMALL_BODY_BYTES
from flowgauge.service.http.gateway import Route
from flowgauge.service.runtime.runner import Runner

ROWS = "inputs"  # the tensor that holds whole rows, as opposed to one per column
SAMPLE_COUNT = "sample_count"  # the tensor whose presence asks for samples
OUTPUTS = NO_VERDICTS._asdict()
_MODEL = r"/v2/models/(?P<name>[^/]+)(/versions/(?P<version>[^/]+))?"
_HEADER_LENGTH = b"inference-header-content-length"


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class RequestedOutput(BaseModel):
    name: str
    parameters: OutputParameters = OutputParameters()


class InferRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] = []


class OpenInference:
    def __init__(self, endpoints: Endpoints, reader: Reader) -> None:
        self._reader = reader
        self._endpoints = endpoints

    def routes(self) -> dict[re.Pattern, Route]:
        return {
            re.compile(_MODEL + "/infer"): Route("POST", self.infer, "infer"),
            re.compile(_MODEL + "/ready"): Route("GET", self.model_ready, "metadata"),
            re.compile(_MODEL): Route("GET", self.model_metadata, "metadata"),
            re.compile("/v2/?"): Route("GET", self.server_metadata, "metadata"),
        }

    async def server_metadata(self, call: Call) -> Reply:
        about = {"name": "flowgauge", "version": flowgauge.__version__, "extensions": ["binary_tensor_data"]}
        return Reply(json_bodies.dump(about))

    async def model_ready(self, call: Call) -> Reply:
        runner = self._pick(call)
        if runner.broken:
            raise HttpError(503, f"the model {runner.label} has stopped working")
        return Reply(json_bodies.dump({"name": runner.name, "ready": True}))

    async def model_metadata(self, call: Call) -> Reply:
        runner = self._pick(call)
        inputs = {ROWS: np.empty(0, object)}
        if runner.schema.columns:
            inputs = _as_tensors(ROWS, runner.schema.example(0), runner)
        about = {
            "name": runner.name,
            "versions": [str(runner.model.version)],
            "platform": "pytorch_torchscript",
        }
        return Reply(json_bodies.dump({**about, "inputs": _describe(inputs), "outputs": _describe(OUTPUTS)}))

    async def infer(self, call: Call) -> Reply:
        runner = self._pick(call)
        request, tensors = await self._read(call, runner)
        if SAMPLE_COUNT in tensors:
            outputs = await self._sample(call, runner, tensors)
        else:
            options = _options(request)
            sent = _whole_rows(runner.schema, tensors)
            if sent is None:
                sent = await asyncio.to_thread(lambda: pd.DataFrame(_columns(tensors)))
            submission = await submit(runner, sent, options.history_rows)
            verdicts = await judge(call, submission, options.false_alarm_rate)
            outputs = {name: np.asarray(verdicts[name], like.dtype) for name, like in OUTPUTS.items()}
        return await _reply(request, outputs, runner)

    def _pick(self, call: Call) -> Runner:
        path = re.match(_MODEL, call.path)
        assert path is not None
        return self._reader.pick(call, ":".join(filter(None, path.group("name", "version"))))

    async def _read(self, call: Call, runner: Runner) -> tuple[InferRequest, dict[str, np.ndarray]]:
        length = call.headers.get(_HEADER_LENGTH, b"%d" % len(call.body))
        if not length.isdigit() or len(length) > 18 or int(length) > len(call.body):
            raise InputError("Inference-Header-Content-Length is not a length within the body")
        header, binary = call.body[: int(length)], memoryview(call.body)[int(length) :]
        request = validate(InferRequest, await self._reader.json(call, header))
        self._reader.check_shape([sum(math.prod(tensor.shape) for tensor in request.inputs)])
        if all(tensor.name != SAMPLE_COUNT for tensor in request.inputs):
            count = max((tensor.shape[0] for tensor in request.inputs if tensor.shape), default=1)
            count = self._reader.count(runner, count, _options(request).history_rows)
            self._reader.admit(call, runner, request, count)
        if len(call.body) <= SMALL_BODY_BYTES:
            return request, read_tensors(request.inputs, binary)
        return request, await asyncio.to_thread(read_tensors, request.inputs, binary)

    async def _sample(
        self, call: Call, runner: Runner, tensors: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        fields: dict[str, Any] = {}
        for name, field in ((SAMPLE_COUNT, "n"), ("seed", "seed"), ("temperature", "temperature")):
            if (array := tensors.pop(name, None)) is not None:
                if array.size != 1:
                    raise InputError(f"the input {name!r} must hold one value, not {array.size}")
                fields[field] = array.item()
        if context := _columns(tensors):
            rows = zip(*(column.tolist() for column in context.values()), strict=True)
            contexts = [dict(zip(context, row, strict=True)) for row in rows]
            if runner.schema.history_rows:
                fields["history"] = contexts
            else:
                fields["context"] = contexts[0] if len(contexts) == 1 else contexts
        as_text = not runner.schema.columns
        rows, log_prob = await self._endpoints.draw(call, runner, validate(SampleRequest, fields), as_text)
        if as_text:
            return {"samples": np.array(rows, object), "log_prob": log_prob}
        return {
            **await asyncio.to_thread(_as_tensors, "samples", rows, runner),
            "log_prob": log_prob,
        }


def _options(request: InferRequest) -> ScoreRequest:
    given = {name: request.parameters.get(name) for name in ("false_alarm_rate", "history_rows")}
    return validate(ScoreRequest, {"inputs": []} | {name: v for name, v in given.items() if v is not None})


def _whole_rows(schema: Schema, tensors: dict[str, np.ndarray]) -> np.ndarray | list | None:
    """The rows, if one tensor holds them whole. Clients call it what they like, such as "input-0"."""
    name, tensor = next(iter(tensors.items()), ("", np.empty(0)))
    if len(tensors) == 1 and tensor.dtype != object and tensor.ndim > 1:
        is_column = tensor.shape[1:] == (1,) and schema.named and name != ROWS and not _is_generic(name)
        return None if is_column else tensor
    if not schema.columns:
        if len(tensors) != 1 or tensor.dtype != object or math.prod(tensor.shape[1:]) != 1:
            raise InputError(f"this model takes one tensor, {ROWS!r}, of n encoded {schema.unit}s")
        return list(tensor.flat)
    if len(tensors) == 1 and (name == ROWS or math.prod(tensor.shape[1:]) > 1) and name not in schema.names:
        raise InputError(f"the tensor {name[:80]!r} holds numbers; with text, send one tensor per column")
    return None


def _is_generic(name: str) -> bool:
    """Whether it is a name that clients give a tensor by default."""
    return bool(re.fullmatch(r"(?i)input[-_]*\d*", name))


def _columns(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name, array in tensors.items():
        first = next(iter(tensors.values()))
        if array.ndim == 0 or array.size != len(array) or len(array) != len(first):
            raise InputError(f"the input {name[:80]!r} must have the shape [n] or [n, 1], with one n for all")
        columns[name] = array.reshape(-1)
        if array.dtype == object:
            try:
                texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
            except UnicodeDecodeError:
                raise InputError(f"the input {name[:80]!r} is not UTF-8 text") from None
            columns[name] = np.array(texts, object)
    return columns


def _as_tensors(name: str, rows: np.ndarray, runner: Runner) -> dict[str, np.ndarray]:
    """One matrix if every column is a number, or else a tensor per column, with "" for missing text."""
    frame = frame_of(rows, runner)
    if all(dtype.kind in "fiub" for dtype in frame.dtypes):
        return {name: frame.to_numpy(np.float64, na_value=np.nan)}
    return {
        str(column): values.to_numpy(np.float64, na_value=np.nan)
        if values.dtype.kind in "fiub"
        else values.astype("string").to_numpy(object, na_value="")
        for column, values in frame.items()
    }


def _describe(tensors: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": datatype(a), "shape": [-1, *a.shape[1:]]} for name, a in tensors.items()
    ]


async def _reply(request: InferRequest, outputs: dict[str, np.ndarray], runner: Runner) -> Reply:
    asked = {output.name: output.parameters.binary_data for output in request.outputs}
    wanted = asked or dict.fromkeys(outputs)
    if unknown := [name for name in wanted if name not in outputs]:
        raise InputError(f"there is no output {unknown[0][:80]!r}; the outputs are {', '.join(outputs)}")
    by_default = request.parameters.get("binary_data_output") is True
    written = [
        write_tensor(name, outputs[name], by_default if as_binary is None else as_binary)
        for name, as_binary in wanted.items()
    ]
    header = await json_bodies.dump_in_slices(
        {
            "model_name": runner.name,
            "model_version": str(runner.model.version),
            **({} if request.id is None else {"id": request.id}),
            "outputs": tuple(tensor for tensor, _ in written),
        }
    )
    if not any("parameters" in tensor for tensor, _ in written):
        return Reply(header)
    body = b"".join([header, *(data for _, data in written)])
    return Reply(body, b"application/octet-stream", 200, ((_HEADER_LENGTH, b"%d" % len(header)),))
