"""From a request's body to its model, options and rows, admitted against the limits as early as can be."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.models.schema import NO_HISTORY
from flowgauge.service.api.bodies import binary_bodies, json_bodies
from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY
from flowgauge.service.api.ids import check_ids, take_ids
from flowgauge.service.api.protocol import (
    ExplainRequest,
    RowsRequest,
    SampleRequest,
    ScoreRequest,
    TransformRequest,
    validate,
)
from flowgauge.service.api.row_errors import find_row_errors, without
from flowgauge.service.http.calls import JSON, Call, HttpError
from flowgauge.service.http.capacity import SMALL_BODY_BYTES, Capacity
from flowgauge.service.runtime.registry import Registry
from flowgauge.service.runtime.runner import SMALL_REQUEST_ROWS, Runner
from flowgauge.service.settings import Settings

EXPLAIN_COST = 200  # plain rows that one row to explain counts as in the queue
LAYERS_COST = 16  # and one row to show at every layer
MAX_FORECAST_ROWS = 10_000  # each waits for the one before, and takes a model call of its own
_JOINING = frozenset(("ids", "id_column", "row_errors"))


class Submission(NamedTuple):
    runner: Runner
    sent: Any  # the rows as the caller gave them
    rows: Any  # the model's array; or, for a list, still `sent`, which the batch converts
    history: Any = None  # a time series' earlier rows, in the form of `sent`
    ids: list[Any] | None = None  # of all the request's rows
    errors: dict[int, str] | None = None  # with row_errors: the rows that `sent` and `rows` leave out


@cache
def _without_options[Shape: RowsRequest](shape: type[Shape]) -> Shape:
    return validate(shape, {"inputs": []})


class Reader:
    def __init__(self, settings: Settings, registry: Registry, capacity: Capacity) -> None:
        self._settings = settings
        self._registry = registry
        self._capacity = capacity
        self._parsing = asyncio.Lock()  # one large body at a time, or their slices add up to a long turn

    def pick(self, call: Call, name: str | None) -> Runner:
        runner = self._registry.pick(name)
        call.model = runner.name
        if runner.is_candidate:  # a trial must not look like drift, or slowness, of the current version
            call.is_monitored = False
        return runner

    def admit(self, call: Call, runner: Runner, request: Any, count: int) -> None:
        limit, cost, kind = runner.max_rows, runner.row_cost, type(request)
        if kind is ExplainRequest and request.most_unusual:
            if request.most_unusual > (most := self._settings.max_explain_rows):
                raise HttpError(413, f"most_unusual is {request.most_unusual}, more than the limit of {most}")
            cost *= 1 + min(request.most_unusual, count) * EXPLAIN_COST // max(1, count)
        elif kind is ExplainRequest:
            limit, cost = self._settings.max_explain_rows, cost * EXPLAIN_COST
        elif kind is SampleRequest and runner.schema.history_rows:
            limit, cost = min(limit, MAX_FORECAST_ROWS), max(cost, LAYERS_COST)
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

    async def rows[Shape: RowsRequest](
        self, call: Call, shape: type[Shape], kind: bytes
    ) -> tuple[Shape, Submission]:
        """The request's options and its rows."""
        body, call.body = call.body, b""
        if kind != JSON:
            options = dict(parse_qsl(call.query.decode("latin-1")))
            request = validate(shape, {**options, "inputs": []}, strict=False)
            runner = self.pick(call, request.model)
            sent = await self._parse(runner, body, kind)
            history_rows = getattr(request, "history_rows", 0)
            self.admit(call, runner, request, self.count(runner, len(sent), history_rows))
            self.check_shape(getattr(sent, "shape", ()))
            return request, await _submit_as_asked(request, runner, sent, history_rows)
        if call.query:
            raise InputError("with a JSON body, options go in the body and not in the URL")
        fields = await self.json(call, body)
        # Most bodies hold nothing but rows, and pydantic would take a twentieth of their time.
        is_plain = type(fields) is dict and len(fields) == 1 and type(fields.get("inputs")) is list
        request = _without_options(shape) if is_plain else validate(shape, fields)
        runner, inputs = self.pick(call, request.model), fields["inputs"]
        history, history_rows = getattr(request, "history", None), getattr(request, "history_rows", 0)
        if not (history or history_rows or runner.schema.history_rows):
            self.admit(call, runner, request, len(inputs))
            if not _JOINING.isdisjoint(fields):
                return request, await _submit_as_asked(request, runner, inputs, 0)
            return request, Submission(runner, inputs, inputs)
        if history and history_rows:
            raise InputError("give either 'history' or 'history_rows', not both")
        if history:
            inputs, history_rows = history + inputs, len(history)
        self.admit(call, runner, request, self.count(runner, len(inputs), history_rows))
        return request, await _submit_as_asked(request, runner, inputs, history_rows)

    def count(self, runner: Runner, rows: int, history_rows: int) -> int:
        """How many of a request's rows get outputs."""
        if history_rows and not runner.schema.history_rows:
            raise InputError(NO_HISTORY.format(unit=runner.schema.unit))
        if history_rows > rows:
            raise InputError(f"history_rows is {history_rows}, but the request has only {rows} rows")
        if history_rows and rows > (limit := self._settings.max_rows):
            raise HttpError(413, f"the request has over the limit of {limit} rows, with its history")
        return rows - history_rows

    async def _parse(self, runner: Runner, body: bytes, kind: bytes) -> Any:
        media_types = runner.schema.media_types
        if kind.decode("latin-1") not in media_types:
            raise HttpError(
                415, f"the Content-Type must be one of {', '.join([JSON.decode(), *media_types])}"
            )
        if kind == NPY:
            return binary_bodies.read_npy(body)
        if kind == ARROW:
            return await asyncio.to_thread(binary_bodies.read_arrow, body)
        async with self._parsing:
            return await asyncio.to_thread(runner.schema.parse, body, runner.max_rows)


async def _submit_as_asked(request: RowsRequest, runner: Runner, sent: Any, history_rows: int) -> Submission:
    """With the ids that the request gives, and without its bad rows if it asks for that."""
    if not isinstance(request, ScoreRequest):
        return await submit(runner, sent, history_rows)
    schema, ids = runner.schema, request.ids
    if ids is not None:
        check_ids(ids, len(sent) - history_rows)
    if request.id_column is not None:
        sent, ids = await asyncio.to_thread(take_ids, sent, request.id_column, schema)
        ids = ids[history_rows:]
    if not request.row_errors:
        return (await submit(runner, sent, history_rows))._replace(ids=ids)
    if not isinstance(sent, list):  # whole if it can be, since all its rows settle how a table is written
        with suppress(InputError):
            return (await submit(runner, sent, history_rows))._replace(ids=ids, errors={})
    own = sent[history_rows:]
    if isinstance(own, list) and len(own) <= SMALL_REQUEST_ROWS and not schema.is_costly:
        errors = find_row_errors(schema, own)
    else:
        errors = await asyncio.to_thread(find_row_errors, schema, own)
    if len(errors) == len(own):
        return Submission(runner, [], [], None, ids, errors)
    if errors:
        sent = without(sent, {history_rows + index for index in errors})
    return (await submit(runner, sent, history_rows))._replace(ids=ids, errors=errors)


async def submit(runner: Runner, sent: Any, history_rows: int = 0) -> Submission:
    """`sent` is a list as JSON gives it, an array or a table. Its first `history_rows` get no outputs."""
    schema = runner.schema
    if schema.history_rows:  # a batch must not convert these together with another caller's
        history, own = sent[:history_rows], sent[history_rows:]
        if isinstance(sent, list) and len(sent) * len(schema.names) <= json_bodies.SLICE_VALUES:
            return Submission(runner, own, schema.from_request(own, history), history)
        return Submission(runner, own, await asyncio.to_thread(schema.from_request, own, history), history)
    if isinstance(sent, list):
        return Submission(runner, sent, sent)
    if not isinstance(sent, np.ndarray) or schema.is_costly or sent.size > json_bodies.SLICE_VALUES:
        return Submission(runner, sent, await asyncio.to_thread(schema.from_request, sent))
    return Submission(runner, sent, schema.from_array(sent))
