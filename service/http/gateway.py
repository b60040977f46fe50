"""What every request passes through: route, key, limits, then its endpoint, then metrics and the log."""

import hashlib
import hmac
import itertools
import re
import secrets
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import NamedTuple

from flowgauge.models.errors import InputError
from flowgauge.service.http.calls import Call, HttpError, Reply, error_reply
from flowgauge.service.http.capacity import Capacity
from flowgauge.service.http.compression import decode_body
from flowgauge.service.monitoring.logs import RequestLog, logger
from flowgauge.service.monitoring.metrics import RequestMetrics
from flowgauge.service.settings import Settings

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


class Route(NamedTuple):
    method: str
    handler: Callable[[Call], Awaitable[Reply]]
    endpoint: str | None = None  # its label in metrics and logs; probes and pages have none
    needs_key: bool = True


async def _not_found(call: Call) -> Reply:
    raise HttpError(404, "there is no such endpoint; /docs.json lists them")


_UNKNOWN = Route("", _not_found, "other", needs_key=False)


class Gateway:
    def __init__(
        self,
        settings: Settings,
        routes: dict[str, Route],
        patterns: dict[re.Pattern, Route],
        capacity: Capacity,
        metrics: RequestMetrics,
        default_model: str,
    ) -> None:
        self._routes, self._patterns = routes, patterns
        self._capacity = capacity
        self._metrics = metrics
        self._default_model = default_model
        self._timeout = settings.timeout
        self._log = RequestLog(settings.log_requests)
        self._key_digests = [hashlib.sha256(key).digest() for key in settings.api_keys()]
        self._id_pattern = secrets.token_hex(6).encode() + b"-%x"
        self._ids = itertools.count()

    async def answer(self, call: Call, read_body: Callable[[Call], Awaitable[None]] | None = None) -> Reply:
        """Never raises. Without `read_body`, the call has its body already."""
        call.deadline = call.started + self._timeout
        own_id = call.headers.get(b"x-request-id")
        is_plain = own_id and _REQUEST_ID.fullmatch(own_id)
        call.request_id = own_id if own_id and is_plain else self._id_pattern % next(self._ids)
        if call.headers.get(b"x-flowgauge-monitor") == b"off":
            call.is_monitored = False
        route = self._routes.get(call.path) or self._match(call.path)
        try:
            if call.method != route.method:
                _check_method(call.method, route)
            if self._key_digests and route.needs_key:
                self._check_key(call)
            if read_body is None:
                size = len(call.body)
                self._capacity.hold_bytes(call, size, size)
            elif route.method == "POST":
                await read_body(call)
            if b"content-encoding" in call.headers:
                await decode_body(call, self._capacity)
            reply = await route.handler(call)
        except InputError as error:
            reply = error_reply(HttpError(400, str(error)))
        except HttpError as error:
            reply = error_reply(error)
        except Exception:
            logger.exception("request failed", extra={"fields": {"request_id": call.request_id.decode()}})
            message = f"the service failed; its log has the details under {call.request_id.decode()}"
            reply = error_reply(HttpError(500, message))
        finally:
            self._capacity.release(call)
        if route.endpoint:
            seconds = perf_counter() - call.started
            endpoint = route.endpoint if call.is_monitored else "other"
            self._metrics.record(call.model or self._default_model, endpoint, reply.status, seconds)
            if reply.status >= self._log.from_status:
                self._log.write(call, route.endpoint, reply.status, seconds)
        return reply

    def _match(self, path: str) -> Route:
        return next((route for pattern, route in self._patterns.items() if pattern.fullmatch(path)), _UNKNOWN)

    def _check_key(self, call: Call) -> None:
        scheme, _, key = call.headers.get(b"authorization", b"").partition(b" ")
        digest = hashlib.sha256(key.strip()).digest()  # equal lengths, so the time reveals not even that
        matches = [hmac.compare_digest(digest, known) for known in self._key_digests]
        if not any(matches) or scheme.lower() != b"bearer":
            message = "send a valid API key in the header 'Authorization: Bearer KEY'"
            raise HttpError(401, message, ((b"www-authenticate", b"Bearer"),))


def _check_method(method: str, route: Route) -> None:
    if route.method and (method, route.method) != ("HEAD", "GET"):
        allowed = b"GET, HEAD" if route.method == "GET" else b"POST"
        raise HttpError(405, f"this endpoint takes {route.method} requests", ((b"allow", allowed),))
