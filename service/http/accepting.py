"""Shares new connections evenly between the workers, which all listen on one socket.

Left to the system, the first worker to wake takes every connection that waits, and keeps its callers for as
long as they stay. Here a worker accepts only in its turn, which is when it has the fewest connections.
"""

import asyncio
import os
import socket
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import uvicorn

PATIENCE_SECONDS = 0.5  # with a worker that does not take its turn, because it hangs or has died
LONGEST_LOOK_SECONDS = 0.05  # of a longer pause between two looks, a connection may not have waited at all
_WORKER = np.dtype([("is_present", bool), ("connections", int), ("last_accepted", float)], align=True)


class Turns:
    """One worker's view of a table, in a memory-mapped file, that has a row for each worker."""

    def __init__(self, path: Path, workers: int, index: int) -> None:
        path.touch()
        # A worker that replaces another may get a new index, of up to twice their number.
        self._table = np.asarray(np.memmap(path, _WORKER, "r+", shape=2 * workers + 1))
        self._index = index
        self._table[index] = False, 0, 0.0
        self._awaited: tuple[int, float, int] | None = None
        self._waited = self._last_look = 0.0

    def attend(self, is_present: bool) -> None:
        """Others wait only for a worker that is present, so not for one that is starting or stopping."""
        self._table["is_present"][self._index] = is_present

    def is_mine(self, now: float) -> bool:
        """Asked while a connection waits. Among equals, whoever has gone longest without one is first."""
        self.attend(True)
        first = min(
            (connections, last_accepted, index)
            for index, (is_present, connections, last_accepted) in enumerate(self._table.tolist())
            if is_present or index == self._index
        )
        if first[-1] == self._index:
            return True
        pause = min(now - self._last_look, LONGEST_LOOK_SECONDS)
        self._waited = self._waited + pause if first == self._awaited else 0.0
        self._awaited, self._last_look = first, now
        if self._waited > PATIENCE_SECONDS:
            self._table["is_present"][first[-1]] = False  # until it next looks
            self._awaited = None
        return False

    def opened(self) -> None:
        self._table[self._index] = True, self._table["connections"][self._index] + 1, time.monotonic()

    def closed(self) -> None:
        self._table["connections"][self._index] -= 1


class TurnTakingServer(uvicorn.Server):
    def __init__(self, turns: Turns, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._turns = turns
        self._tasks: set[asyncio.Task] = set()  # the loop itself holds them only weakly

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        for listener in sockets or ():
            listener.setblocking(False)
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)
        self._turns.attend(True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener)
        self._turns.attend(False)
        await super().shutdown(sockets)

    def _accept(self, listener: socket.socket) -> None:
        """The loop calls this again and again, for as long as a connection waits."""
        if not self._turns.is_mine(time.monotonic()):
            return os.sched_yield()  # the worker whose turn it is may need this core
        with suppress(OSError):  # another worker was quicker, or the client has left
            task = asyncio.create_task(self._hold(listener.accept()[0]))
            self._turns.opened()
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _hold(self, client: socket.socket) -> None:
        config, loop = self.config, asyncio.get_running_loop()
        connection = config.http_protocol_class(config, self.server_state, self.lifespan.state)  # type: ignore[call-arg]
        with suppress(OSError):  # a failed TLS handshake
            await loop.connect_accepted_socket(lambda: connection, client, ssl=config.ssl)
            await connection.closed.wait()  # type: ignore[attr-defined]
        self._turns.closed()


def take_turns(run_folder: Path, workers: int, index: int) -> None:
    """BentoML has no option for the server's class, so put ours in the place of uvicorn's."""
    turns = Turns(run_folder / "turns", workers, index)
    uvicorn.Server = partial(TurnTakingServer, turns)  # type: ignore[misc, assignment]
