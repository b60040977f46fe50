"""JSON in and out. orjson holds the GIL, so a thread would not spare other callers a large body:
it is done in slices, with a pause after each."""

import asyncio
import re
from typing import Any

import numpy as np
import orjson
import pydantic_core

from flowgauge.models.errors import InputError
from flowgauge.service.http.calls import HttpError

SLICE_BYTES = 256 * 1024
SLICE_VALUES = 16 * 1024
TURNS_PER_REQUEST = 6
MAX_UNSLICED_VALUES = 2_000_000

_INPUTS = re.compile(rb'"inputs"\s*:\s*\[\s*(?=([\[{"]))')
_ROW_END = {b"[": re.compile(rb"\](?=\s*,\s*\[)"), b"{": re.compile(rb"\}(?=\s*,\s*\{)")}
_ROW_END[b'"'] = re.compile(rb'"(?=\s*,\s*")')


async def let_others_pass() -> None:
    """Pause for as many turns of the loop as a small request needs, so that it waits for one slice only."""
    for _ in range(TURNS_PER_REQUEST):
        await asyncio.sleep(0)


def parse(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass
    # Python's json module writes NaN, which means missing, and Infinity, whose row the schema will name.
    try:
        return pydantic_core.from_json(body, allow_inf_nan=True)
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None


async def parse_in_slices(body: bytes, max_rows: int) -> Any:
    """What `parse` gives, without holding the loop. Stops early once "inputs" has over `max_rows` rows."""
    opening = _INPUTS.search(body)  # "ids" or "history" may come first
    if opening is None or not _opens_the_inputs(body[: opening.end()]):
        return _parse_bounded(body)
    row_end, start = _ROW_END[opening[1]], opening.end()
    rows: list[Any] = []
    reach = SLICE_BYTES
    while reach <= 16 * SLICE_BYTES and (cut := row_end.search(body, start + reach)):
        try:
            # A slice that starts at a row is valid JSON only if it also ends at one.
            rows += _parse_bounded(b"[%b]" % body[start : cut.end()])
        except InputError:
            reach *= 2  # the cut fell inside a text, or the body is broken
        else:
            start, reach = body.index(b",", cut.end()) + 1, SLICE_BYTES
        if len(rows) > max_rows:
            raise HttpError(413, f"the request has more than the limit of {max_rows} rows")
        await let_others_pass()
    # null marks the list, which a second "inputs" field would replace.
    rest = b"%bnull,%b" % (body[: opening.end()], body[start:])
    try:
        fields = _parse_bounded(rest)
    except InputError as error:
        cause = re.sub(r" at line \d+ column \d+$", "", str(error))
        raise InputError(f"{cause}, at or after row {len(rows) + 1}") from None
    if isinstance(fields["inputs"], list) and fields["inputs"][:1] == [None]:
        fields["inputs"][:1] = rows
    return fields


def _opens_the_inputs(head: bytes) -> bool:
    try:
        return _parse_bounded(head + b"]}").get("inputs") == []
    except InputError:
        return False


def _parse_bounded(text: bytes) -> Any:
    if len(text) > MAX_UNSLICED_VALUES and sum(map(text.count, b",[{")) > MAX_UNSLICED_VALUES:
        raise HttpError(413, 'the body is broken, or holds too many values outside the rows of "inputs"')
    return parse(text)


def dump(value: Any) -> bytes:
    return orjson.dumps(value, _as_list, orjson.OPT_SERIALIZE_NUMPY)


def _as_list(array: np.ndarray) -> Any:
    return array.tolist()  # orjson itself takes only contiguous arrays of plain types


async def dump_in_slices(value: Any) -> bytes:
    """What `dump` gives, without holding the loop. Dicts and tuples are walked; lists and arrays are cut."""
    if isinstance(value, dict):
        fields = [b"%b:%b" % (dump(name), await dump_in_slices(field)) for name, field in value.items()]
        return b"{%b}" % b",".join(fields)
    if isinstance(value, tuple):
        return b"[%b]" % b",".join([await dump_in_slices(item) for item in value])
    if not isinstance(value, list | np.ndarray) or len(value) == 0:
        return dump(value)
    step = max(1, SLICE_VALUES // (len(value[0]) or 1 if hasattr(value[0], "__len__") else 1))
    if len(value) <= step:
        return dump(value)
    slices = []
    for start in range(0, len(value), step):
        slices.append(memoryview(dump(value[start : start + step]))[1:-1])
        await let_others_pass()
    return b"[%b]" % b",".join(slices)
