"""Takes small POST requests from uvicorn's HTTP parser straight to the gateway.

For a one-row request, ASGI's messages, events and timers cost more than the model does. Anything else, such
as a large, slow, chunked or pipelined request, goes uvicorn's usual way. Both ways end in `Gateway.answer`.
"""

import asyncio
from time import perf_counter
from typing import Any

import uvicorn.config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from flowgauge.service.http.calls import Call
from flowgauge.service.http.capacity import SMALL_BODY_BYTES
from flowgauge.service.http.connection import BODY, Connection, header_lines
from flowgauge.service.http.eager import Promise, resume
from flowgauge.service.http.gateway import Gateway
from flowgauge.service.http.watchdog import Watchdog
from flowgauge.service.settings import Settings

AWAKE_SECONDS = 200e-6
FEW_CONNECTIONS = 4  # with more, the loop seldom sleeps

_PATHS = {b"/log_prob": "/log_prob", b"/sample": "/sample"}
_HEAD = b"%bcontent-type: %b\r\ncontent-length: %d\r\nx-request-id: %b\r\n%b\r\n%b"


class Exchange(Call):
    """A call that also shows uvicorn what it looks for in a request in progress."""

    response_started = False
    response_complete = False
    keep_alive = True
    message_event = asyncio.Event()  # uvicorn sets it when the connection ends; nothing waits on it
    new_future = Promise


class ShortcutConnection(Connection):
    gateway: Gateway
    asgi_headers = frozenset((b"expect", b"transfer-encoding", b"upgrade"))  # send a request that way

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._reading: Exchange | None = None
        self._default_headers: Any = None
        super().connection_made(transport)

    def on_headers_complete(self) -> None:
        parser, fields = self.parser, self._fields
        if (
            (path := _PATHS.get(self.url))
            and (self.cycle is None or self.cycle.response_complete)
            and (length := int(fields.get(b"content-length", 0))) <= SMALL_BODY_BYTES
            and b"host" in fields  # uvicorn refuses a request without one
            and self.asgi_headers.isdisjoint(fields)
            and not self.flow.write_paused
            and not self._is_stopping
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
        ):
            exchange = Exchange("POST", path, fields, self.transport.is_closing)
            self.cycle = self._answering = self._reading = exchange  # type: ignore[assignment]
            self._part, self._body_length, self._body_bytes, self._head_bytes = BODY, length, 0, 0
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._reading is None:
            return super().on_body(body)
        self._head_bytes = 0
        self._body_bytes += len(body)
        self._reading.body += body

    def on_message_complete(self) -> None:
        exchange = self._reading
        if exchange is None:
            return super().on_message_complete()
        self._part = self._reading = None
        resume(self._respond(exchange))

    def check(self, now: float) -> None:
        if self._reading is not None and not self.transport.is_closing():
            self._hand_over(self._reading)
        super().check(now)

    def _hand_over(self, exchange: Exchange) -> None:
        """A body that is still arriving goes on through ASGI, which knows how to wait for one."""
        self.cycle = self._answering = self._reading = None  # type: ignore[assignment]
        super().on_headers_complete()
        self.on_body(exchange.body)

    async def _respond(self, exchange: Exchange) -> None:
        body, content_type, status, headers = await self.gateway.answer(exchange)
        exchange.response_complete = True
        if self.transport.is_closing():
            return
        if self._default_headers is not self.server_state.default_headers:  # the date, once a second
            self._default_headers = self.server_state.default_headers
            self._default_lines = header_lines(self._default_headers)
        more = self._default_lines + header_lines(headers) if headers else self._default_lines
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


def install_connections(settings: Settings, gateway: Gateway, watchdog: Watchdog) -> None:
    """BentoML has no option for uvicorn's protocol class, so make ours uvicorn's default."""
    Connection.watchdog, ShortcutConnection.gateway = watchdog, gateway
    if settings.cors_origins:
        ShortcutConnection.asgi_headers |= {b"origin"}
    chosen = ShortcutConnection if settings.shortcut else Connection
    uvicorn.config.HTTP_PROTOCOLS["auto"] = f"{chosen.__module__}:{chosen.__name__}"
