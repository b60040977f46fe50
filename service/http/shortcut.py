"""Takes small POST requests from uvicorn's HTTP parser straight to the gateway.

For a one-row request, ASGI's messages, events and timers cost more than the model does. Anything else, such
as a large, chunked or pipelined request, goes uvicorn's usual way. Both ways end in `Gateway.answer`.
"""

import asyncio
from time import perf_counter
from typing import Any

import uvicorn.config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from flowgauge.service.http.calls import Call
from flowgauge.service.http.capacity import SMALL_BODY_BYTES
from flowgauge.service.http.eager import Promise, resume
from flowgauge.service.http.gateway import Gateway

IDLE_SECONDS = 75  # longer than load balancers keep theirs, so that they never reuse one that is closing
MAX_HEAD_BYTES = 64 * 1024
AWAKE_SECONDS = 200e-6
FEW_CONNECTIONS = 4  # with more, the loop seldom sleeps

_PATHS = {b"/log_prob": "/log_prob", b"/sample": "/sample"}
_SPECIAL_HEADERS = frozenset((b"expect", b"transfer-encoding", b"upgrade"))
_HEAD = b"%bcontent-type: %b\r\ncontent-length: %d\r\nx-request-id: %b\r\n%b\r\n%b"


class Exchange(Call):
    """A call that also shows uvicorn what it looks for in a request in progress."""

    response_started = False
    response_complete = False
    keep_alive = True
    message_event = asyncio.Event()  # uvicorn sets it when the connection ends; nothing waits on it
    new_future = Promise


class ShortcutProtocol(HttpToolsProtocol):
    gateway: Gateway

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._fields: dict[bytes, bytes] = {}
        self._reading: Exchange | None = None
        self._was_active = False
        self._unsent = self._head_bytes = 0
        self._default_headers: Any = None
        self.timeout_keep_alive = IDLE_SECONDS
        self._idle_timer = self.loop.call_later(IDLE_SECONDS, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        """One slow timer for the connection, in place of one for each request."""
        is_answering = self.cycle and not self.cycle.response_complete and self._reading is None
        unsent = self.transport.get_write_buffer_size()
        if self._was_active or (unsent != self._unsent if unsent else is_answering):
            self._was_active, self._unsent = False, unsent
            self._idle_timer = self.loop.call_later(IDLE_SECONDS, self._close_if_idle)
        else:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:  # neither uvicorn nor its parser limits them
            self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        self.url, self._fields = b"", {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        self._was_active, self._head_bytes = True, 0
        headers, parser = self._fields, self.parser
        if (
            (path := _PATHS.get(self.url))
            and (self.cycle is None or self.cycle.response_complete)
            and int(headers.get(b"content-length", 0)) <= SMALL_BODY_BYTES
            and _SPECIAL_HEADERS.isdisjoint(headers)
            and not self.flow.write_paused
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
        ):
            self._reading = Exchange("POST", path, headers, self.transport.is_closing)
            self.cycle = self._reading  # type: ignore[assignment]
        else:
            self._hand_to_uvicorn(self.url)

    def _hand_to_uvicorn(self, url: bytes) -> None:
        super().on_message_begin()
        self.on_url(url)
        for field in self._fields.items():
            super().on_header(*field)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._reading is None:
            return super().on_body(body)
        self._reading.body += body

    def on_message_complete(self) -> None:
        exchange, self._reading = self._reading, None
        if exchange is None:
            return super().on_message_complete()
        resume(self._respond(exchange))

    async def _respond(self, exchange: Exchange) -> None:
        body, content_type, status, headers = await self.gateway.answer(exchange)
        exchange.response_complete = True
        if self.transport.is_closing():
            return
        if self._default_headers is not self.server_state.default_headers:  # the date, once a second
            self._default_headers = self.server_state.default_headers
            self._default_lines = _lines(self._default_headers)
        more = self._default_lines + _lines(headers) if headers else self._default_lines
        if not exchange.keep_alive:  # the server is shutting down
            more += b"connection: close\r\n"
        self.transport.write(
            _HEAD % (STATUS_LINE[status], content_type, len(body), exchange.request_id, more, body)
        )
        if not exchange.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()
        elif len(self.connections) <= FEW_CONNECTIONS:
            self._stay_awake(perf_counter() + AWAKE_SECONDS, exchange)

    def _stay_awake(self, until: float, answered: Exchange) -> None:
        """Keep the loop polling for this caller's next request: waking a core costs as much as the model."""
        if self.cycle is answered and perf_counter() < until:
            self.loop.call_soon(self._stay_awake, until, answered)


def _lines(headers: Any) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


def install_shortcut(gateway: Gateway) -> None:
    """BentoML has no option for uvicorn's protocol class, so make this one uvicorn's default."""
    ShortcutProtocol.gateway = gateway
    uvicorn.config.HTTP_PROTOCOLS["auto"] = f"{__name__}:{ShortcutProtocol.__name__}"
