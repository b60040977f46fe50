"""From a request's body to its model, options and rows, admitted against the limits as early as can be."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.service.api import binary_bodies, json_bodies
from flowgauge.service.api.binary_bodies import ARROW, NPY
from flowgauge.service.api.protocol import (
    ExplainRequest,
    RowsRequest,
    SampleRequest,
    TransformRequest,
    validate,
)
from flowgauge.service.http.calls import JSON, Call, HttpError
from flowgauge.service.http.capacity import SMALL_BODY_BYTES, Capacity
from flowgauge.service.runtime.registry import Registry
from flowgauge.service.runtime.runner import Runner
from flowgauge.service.settings import Settings

IMAGES = (b"image/png", b"image/jpeg")
EXPLAIN_COST = 200  # plain rows that one row to explain counts as in the queue
LAYERS_COST = 16  # and one row to show at every layer
_ALSO_JSON = (JSON, b"", b"text/plain", b"application/x-www-form-urlencoded")  # defaults of fetch and curl

Rows = TypeVar("Rows", bound=RowsRequest)


def media_type(call: Call) -> bytes:
    kind = call.headers.get(b"content-type", JSON)
    if kind == JSON:
        return JSON
    kind = kind.partition(b";")[0].strip().lower()
    if kind == b"application/octet-stream":
        return NPY if call.body.startswith(b"\x93NUMPY") else ARROW
    return JSON if kind in _ALSO_JSON else kind


class Reader:
    def __init__(self, settings: Settings, registry: Registry, capacity: Capacity) -> None:
        self._settings = settings
        self._registry = registry
        self._capacity = capacity
        self._parsing = asyncio.Lock()  # one large body at a time, or their slices add up to a long turn

    def pick(self, call: Call, name: str | None) -> Runner:
        runner = self._registry.pick(name)
        call.model = runner.name
        return runner

    def admit(self, call: Call, runner: Runner, request: Any, count: int) -> None:
        limit, cost, kind = runner.max_rows, runner.row_cost, type(request)
        if kind is ExplainRequest:
            limit, cost = self._settings.max_explain_rows, cost * EXPLAIN_COST
        elif kind is SampleRequest or kind is TransformRequest:
            copies = LAYERS_COST if kind is TransformRequest and request.layers else 1
            reply_rows = self._settings.max_body_bytes // (8 * copies * runner.schema.width)
            limit, cost = max(1, min(limit, reply_rows)), cost * copies
        self._capacity.hold_rows(call, count, limit, cost)

    def check_shape(self, shape: Sequence[int]) -> None:
        """Few bytes can claim many values: a column of nulls has none at all."""
        values, limit = math.prod(shape), self._settings.max_body_bytes
        if values > limit:
            raise HttpError(413, f"the request has {values} values, more than the limit of {limit}")

    async def json(self, call: Call, body: bytes) -> Any:
        if len(body) <= SMALL_BODY_BYTES:
            return json_bodies.parse(body)
        async with self._parsing:
            call.check_wanted()
            return await json_bodies.parse_in_slices(body, self._settings.max_rows)

    async def rows(self, call: Call, shape: type[Rows], kind: bytes) -> tuple[Rows, Runner, Any]:
        """The options, the model, and the rows: as they came if that was JSON, or else converted."""
        body, call.body = call.body, b""
        if kind != JSON:
            options = dict(parse_qsl(call.query.decode("latin-1")))
            request = validate(shape, {**options, "inputs": []}, strict=False)
            runner = self.pick(call, request.model)
            return request, runner, await self._binary_rows(call, runner, request, body, kind)
        if call.query:
            raise InputError("with a JSON body, options go in the body and not in the URL")
        request = validate(shape, await self.json(call, body))
        runner = self.pick(call, request.model)
        self.admit(call, runner, request, len(request.inputs))
        return request, runner, request.inputs

    async def _binary_rows(self, call: Call, runner: Runner, request: Any, body: bytes, kind: bytes) -> Any:
        schema = runner.schema
        if kind == NPY:
            array = binary_bodies.read_npy(body)
            self.admit(call, runner, request, len(array))
            return await rows_from_array(runner, array)
        if kind == ARROW and schema.kind == "table":
            table = await asyncio.to_thread(binary_bodies.read_arrow, body)
            self.admit(call, runner, request, table.num_rows)
            self.check_shape(table.shape)
            return await asyncio.to_thread(binary_bodies.arrow_to_rows, table, schema)
        if kind in IMAGES and schema.kind == "image":
            self.admit(call, runner, request, 1)
            return await asyncio.to_thread(schema.from_bytes, body)
        accepted = (JSON, NPY, *(IMAGES if schema.kind == "image" else (ARROW,)))
        raise HttpError(415, f"the Content-Type must be one of {b', '.join(accepted).decode()}")


async def rows_from_array(runner: Runner, array: np.ndarray) -> np.ndarray:
    if runner.schema.kind == "table" and array.size <= json_bodies.SLICE_VALUES:
        return runner.schema.from_array(array)
    return await asyncio.to_thread(runner.schema.from_array, array)
