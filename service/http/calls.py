"""One request and its reply, apart from how they travel."""

import asyncio
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import orjson

JSON = b"application/json"
CLIENT_LEFT = 499  # nginx's status for it; counted and logged, but there is nobody to send it to
BODY_TIMER = "flowgauge.body_timer"  # in an ASGI scope: the asyncio.Timeout under which the body is awaited

Headers = tuple[tuple[bytes, bytes], ...]


class Reply(NamedTuple):
    body: bytes
    content_type: bytes = JSON
    status: int = 200
    headers: Headers = ()


class HttpError(Exception):
    """A refusal with a status of its own. A plain 400 is an InputError."""

    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def error_reply(error: HttpError) -> Reply:
    error.__traceback__ = None  # its frames hold the request's rows, in a cycle
    message = str(error).encode(errors="replace").decode()
    return Reply(orjson.dumps({"error": message}), JSON, error.status, error.headers)


class Call:
    new_future: Callable[..., Any] = asyncio.Future  # what it awaits a batch with

    def __init__(self, method: str, path: str, headers: dict[bytes, bytes], gone: Callable[[], bool]) -> None:
        self.method = method
        self.path = path
        self.headers = headers
        self.gone = gone
        self.started = perf_counter()
        self.deadline = math.inf
        self.body = self.query = self.request_id = b""
        self.model: str | None = None  # the model's name, once the request has picked one
        self.held_rows = self.held_bytes = 0  # what the call has taken of the worker's capacity
        self.is_bulk = False
        self.is_monitored = True  # False for made-up rows, which must not look like drift

    def reason_to_skip(self, now: float) -> HttpError | None:
        if self.gone():
            return HttpError(CLIENT_LEFT, "the client disconnected")
        if now > self.deadline:
            return HttpError(504, "the request waited past the service's timeout and was dropped")
        return None

    def check_wanted(self) -> None:
        if reason := self.reason_to_skip(perf_counter()):
            raise reason
