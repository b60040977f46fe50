"""uvicorn's HTTP/1.1 connection, with bounds on what a client can make it hold, and for how long."""

import asyncio
import enum
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from flowgauge.service.http.calls import BODY_TIMER, JSON, HttpError, error_reply
from flowgauge.service.http.capacity import SMALL_BODY_BYTES, overloaded
from flowgauge.service.http.watchdog import Watchdog

MAX_HEAD_BYTES = 64 * 1024
# The parser cannot be paused, so it is given this much past the current body at a time: about a hundred
# of the shortest requests.
SLICE_BYTES = 2048
REQUEST_BYTES, FIELD_BYTES = 4096, 256  # generous sizes of a parsed request and a parsed header
CLOSING_SECONDS = 1  # at shutdown, a busy client's next request comes within this time


class Part(enum.Enum):
    """The part of a request that the parser is in."""

    HEAD = enum.auto()
    BODY = enum.auto()


HEAD, BODY = Part.HEAD, Part.BODY


class Flow(FlowControl):
    unparsed = b""  # what has been read, but waits behind pipelined requests

    def resume_reading(self) -> None:
        if not self.unparsed:
            super().resume_reading()

    async def drain(self) -> None:
        """No request starts while writing is paused, and a reply that waited here would go uncounted."""


class Connection(HttpToolsProtocol):
    watchdog: Watchdog
    flow: Flow

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = Flow(transport)
        self.unsent = 0  # bytes of replies, at the watchdog's last look
        self.quiet_since = monotonic()
        self.closed = asyncio.Event()
        self._fields: dict[bytes, bytes] = {}
        self._part: Part | None = None
        self._answering: Any = None  # `cycle` is the last request read, which with pipelining is another
        self._head_bytes = self._body_length = self._body_bytes = self._held = 0
        self._was_active = self._is_stopping = False
        if not self.watchdog.admit(self):
            self._refuse(overloaded())

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self.watchdog.forget(self)
        self.pipeline.clear()
        self.flow.unparsed, self.cycle = b"", self._answering
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if len(data) <= SLICE_BYTES and not self.pipeline:
            self._parse(data)
        else:
            self.flow.unparsed += data
            self._parse_slices()
        if self._part or self._held or self.pipeline:
            self._report_held()

    def _parse_slices(self) -> None:
        data, start = memoryview(self.flow.unparsed), 0
        while start < len(data) and not self.pipeline and not self.transport.is_closing():
            end = start + max(0, self._body_length - self._body_bytes) + SLICE_BYTES
            self._parse(data[start:end])
            start = end
        self.flow.unparsed = bytes(data[start:])
        if self.flow.unparsed:
            self.flow.pause_reading()

    def _parse(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._parse_without_upgrade(bytes(data[upgrade.args[0] :]))
        except httptools.HttpParserError:
            return self._refuse(HttpError(400, "the request is not valid HTTP/1.1"))
        if self._head_bytes > MAX_HEAD_BYTES:  # neither uvicorn nor its parser limits them
            self._refuse(HttpError(400, f"the headers are larger than the limit of {MAX_HEAD_BYTES} bytes"))

    def _parse_without_upgrade(self, rest: bytes) -> None:
        """Decline an offer of HTTP/2 or a WebSocket. The parser would skip the body, so start anew."""
        if self._fields.pop(b"upgrade", None) is None:
            return self._refuse(HttpError(400, "the service is not a proxy, and takes no CONNECT requests"))
        version = self.parser.get_http_version().encode()
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own
        self._parse(b"%b\r\n%b\r\n%b" % (line, header_lines(self._fields.items()), rest))

    def _refuse(self, error: HttpError) -> None:
        """End a connection whose request cannot reach the gateway."""
        if not self.transport.is_closing() and not self._is_answering_another():
            body = error_reply(error).body
            fields = [(b"content-type", JSON), (b"content-length", b"%d" % len(body)), *error.headers]
            lines = header_lines([*self.server_state.default_headers, *fields, (b"connection", b"close")])
            self.transport.write(b"%b%b\r\n%b" % (STATUS_LINE[error.status], lines, body))
        self.transport.close()

    def drop(self) -> None:
        """Free what the connection holds, now."""
        self._refuse(overloaded())
        self.transport.abort()

    def _is_answering(self) -> bool:
        return self._answering is not None and not self._answering.response_complete

    def _is_answering_another(self) -> bool:
        """Whether a reply is owed to an earlier request than the one being read."""
        return bool(self.pipeline) or (self._is_answering() and self._part is not BODY)

    def on_message_begin(self) -> None:
        self.url, self._fields, self._part, self._was_active = b"", {}, HEAD, True

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._part is HEAD:  # and not a trailer
            self._fields[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        self._head_bytes = self._body_bytes = 0
        if self.parser.should_upgrade():
            return  # the parser raises next, and the request is parsed again
        self._part, self._body_length = BODY, int(self._fields.get(b"content-length", 0))
        url = self.url
        super().on_message_begin()
        self.on_url(url)
        for field in self._fields.items():
            super().on_header(*field)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._body_bytes += len(body)
        if not self.cycle.response_complete:  # the rest of a refused body is dropped, and is no sign of life
            self._was_active = True
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._part is BODY:
            self._part = None
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if self.flow.write_paused:  # the client has yet to read the last reply
            self.pipeline.append((cycle, app))
        else:
            self._answering = cycle
            super()._start_asgi_task(cycle, app)

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self.on_response_complete)

    def on_response_complete(self) -> None:
        """Go on to the next request, if the client keeps up."""
        if self.transport.is_closing():
            return
        if self.pipeline and not self._is_answering():
            self._start_asgi_task(*self.pipeline.pop())
        if not self.pipeline:
            self._parse_slices()
            self.flow.resume_reading()
        self._report_held()

    def _report_held(self) -> None:
        """What the connection buffers. Large bodies and replies are bounded by the worker's capacity."""
        held = len(self.flow.unparsed) + len(self.pipeline) * REQUEST_BYTES
        held += min(self.transport.get_write_buffer_size(), SMALL_BODY_BYTES)
        if self._part or self.pipeline:
            held += self._head_bytes + len(self._fields) * FIELD_BYTES
        if self._part is BODY:
            held += self._body_bytes if self._body_bytes <= SMALL_BODY_BYTES else len(self.cycle.body)
        if held != self._held:
            self._held = held
            self.watchdog.hold(self, held)

    def shutdown(self) -> None:
        """uvicorn would close at once between two requests, under a client that is sending the next."""
        self._is_stopping = True
        self.retire(within=CLOSING_SECONDS)  # the next reply says "Connection: close"

    def check(self, now: float) -> None:
        """Called by the watchdog: end the connection if it has waited for its client too long."""
        unsent, watchdog = self.transport.get_write_buffer_size(), self.watchdog
        is_working = self._is_answering() and (self._part is not BODY or bool(self.pipeline))
        if self._was_active or is_working or unsent != self.unsent:
            self._was_active, self.unsent, self.quiet_since = False, unsent, now
        if unsent or self._held:
            self._report_held()
        quiet = now - self.quiet_since
        if unsent or self._part:
            if quiet > watchdog.patience(is_stopping=self._is_stopping, is_reply=unsent > 0):
                self._give_up()
        elif quiet > (CLOSING_SECONDS if self._is_stopping else watchdog.idle_timeout):
            self.transport.close()
        elif quiet and not self.pipeline:  # an idle connection keeps nothing of its last request
            self.cycle = self._answering = self.scope = self.headers = None  # type: ignore[assignment]
            self.url, self._fields = b"", {}

    def _give_up(self) -> None:
        if self.unsent or self.transport.is_closing():
            self.transport.abort()
        elif self._part is HEAD:
            self._refuse(HttpError(408, "the headers did not arrive within the service's timeout"))
        elif self.cycle.response_complete:
            self.transport.close()
        elif (timer := self.scope.pop(BODY_TIMER, None)) and not timer.expired():  # type: ignore[misc]
            timer.reschedule(self.loop.time())  # so that the gateway gives the 408, and counts it


def header_lines(headers: Any) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])
