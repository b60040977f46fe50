"""Bounds on all of a worker's connections together, and the one timer behind their timeouts."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from flowgauge.service.http.capacity import Capacity
from flowgauge.service.settings import Settings

if TYPE_CHECKING:
    from flowgauge.service.http.connection import Connection

LOOK_SECONDS = 0.5
STALL_SECONDS = 3  # how long a silent client may hold up a shutdown, or memory that others need
MAX_HELD_BYTES = 128 * 2**20  # of unfinished requests, pipelined ones and small unread replies


class Watchdog:
    def __init__(self, settings: Settings, capacity: Capacity) -> None:
        self.idle_timeout = settings.idle_timeout
        self._timeout = settings.timeout
        self._max_connections = settings.max_connections
        self._capacity = capacity
        self._connections: set[Connection] = set()
        self._held: dict[Connection, int] = {}  # in the order in which they began to hold anything
        self._held_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def admit(self, connection: "Connection") -> bool:
        if self._timer is None:
            self._look()
        self._connections.add(connection)
        return len(self._connections) <= self._max_connections

    def forget(self, connection: "Connection") -> None:
        self._connections.discard(connection)
        self._held_bytes -= self._held.pop(connection, 0)

    def hold(self, connection: "Connection", size: int) -> None:
        """Note what a connection buffers. Past the limit, drop those that have been behind the longest."""
        self._held_bytes += size - self._held.get(connection, 0)
        self._held[connection] = size
        if not size:
            del self._held[connection]
        while self._held_bytes > MAX_HELD_BYTES:
            oldest = next(iter(self._held))
            self.forget(oldest)
            oldest.drop()

    def patience(self, is_stopping: bool, is_reply: bool) -> float:
        """Seconds to wait for a client that neither finishes its request nor reads its reply."""
        is_pressed = is_stopping or (is_reply and self._capacity.is_backed_up)
        return min(self._timeout, STALL_SECONDS) if is_pressed else self._timeout

    def _look(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look)
        now, unsent, stalled = monotonic(), 0, 0
        for connection in list(self._connections):
            connection.check(now)
            unsent += connection.unsent
            stalled += connection.unsent if connection.quiet_since < now else 0
        self._capacity.note_replies(unsent, stalled)
