"""Bounds on what a worker takes on. Past them it refuses at once, and does not grow slow."""

from flowgauge.service.http.calls import Call, HttpError
from flowgauge.service.monitoring.shared_metrics import SharedMetrics
from flowgauge.service.runtime.runner import SMALL_REQUEST_ROWS
from flowgauge.service.settings import Settings

BODIES_IN_MEMORY = 4  # of the largest size
SMALL_BODY_BYTES = 256 * 1024
ROOM_FOR_SMALL_BODIES = 128 * 2**20  # beyond that, so that large ones cannot shut them out


def overloaded() -> HttpError:
    return HttpError(503, "the service is overloaded; try again shortly", ((b"retry-after", b"1"),))


class Capacity:
    def __init__(self, settings: Settings, shared: SharedMetrics) -> None:
        self._max_body_bytes = settings.max_body_bytes
        self._max_bytes = BODIES_IN_MEMORY * max(settings.max_body_bytes, 64 * SMALL_BODY_BYTES)
        self._unchecked_bytes = min(settings.max_body_bytes, SMALL_BODY_BYTES)
        self._max_queued_rows = settings.max_queued_rows
        self._bytes = 0
        self.is_backed_up = False  # with replies that clients have yet to read
        self._rows = [0, 0]  # small requests and bulk ones: a flood of the second leaves room for the first
        self._gauge = shared.cells("queued_rows", [{}])

    def check_body(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HttpError(413, f"the body is larger than the limit of {self._max_body_bytes} bytes")
        if size > SMALL_BODY_BYTES and self._rows[True] >= self._max_queued_rows:
            raise overloaded()  # before any time goes into parsing it

    def hold_bytes(self, call: Call, size: int, body_size: int) -> None:
        """Admit `size` more bytes of a body, which make it `body_size` long."""
        self._bytes += size
        call.held_bytes += size
        if body_size > self._unchecked_bytes:
            self.check_body(body_size)
        if self._bytes > self._max_bytes and (
            body_size > SMALL_BODY_BYTES or self._bytes > self._max_bytes + ROOM_FOR_SMALL_BODIES
        ):
            raise overloaded()

    def note_replies(self, unsent: int, stalled: int) -> None:
        """Bytes of replies that wait for their clients: all of them, and those that nobody is reading."""
        self.is_backed_up = unsent > self._max_bytes or stalled > self._max_bytes // BODIES_IN_MEMORY

    def hold_rows(self, call: Call, count: int, limit: int, cost: int = 1) -> None:
        """Admit `count` rows, each as much work as `cost` plain ones."""
        if count > limit:
            raise HttpError(413, f"the request has {count} rows, more than the limit of {limit}")
        call.is_bulk = is_bulk = count > SMALL_REQUEST_ROWS
        held = count * cost
        if self._rows[is_bulk] >= self._max_queued_rows or (self.is_backed_up and held > SMALL_REQUEST_ROWS):
            raise overloaded()
        call.held_rows = held
        self._rows[is_bulk] += held
        self._gauge[0] += held

    def is_strained(self) -> bool:
        """Whether it is well on the way to refusing requests, so that work nobody waits for should go."""
        return self.is_backed_up or 2 * max(self._rows) > self._max_queued_rows

    def release(self, call: Call) -> None:
        self._bytes -= call.held_bytes
        self._rows[call.is_bulk] -= call.held_rows
        self._gauge[0] -= call.held_rows
