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
_WORKER = np.dtype([("is_present", bool), ("connections", int), ("last_accepted", float)], align=True)


class Turns:
    """One worker's view of a table, in a memory-mapped file, that has a row for each worker."""

    def __init__(self, path: Path, workers: int, index: int) -> None:
        path.touch()
        # A worker that replaces another may get a new index, of up to twice their number.
        self._table = np.asarray(np.memmap(path, _WORKER, "r+", shape=2 * workers + 1))
        self._index = index
        self._table[index] = True, 0, 0.0
        self._deadline = self._latest = -1.0

    def is_mine(self) -> bool:
        """Asked while a connection waits. Among equals, whoever has gone longest without one is first."""
        rows = [
            (connections, last_accepted, index)
            for index, (is_present, connections, last_accepted) in enumerate(self._table.tolist())
            if is_present or index == self._index
        ]
        if (first := min(rows)[-1]) == self._index:
            return True
        if (latest := self._table["last_accepted"].max()) != self._latest:
            self._latest, self._deadline = latest, time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > self._deadline:
            self._table["is_present"][first] = False  # until it next accepts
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

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener)
        await super().shutdown(sockets)

    def _accept(self, listener: socket.socket) -> None:
        """The loop calls this again and again, for as long as a connection waits."""
        if not self._turns.is_mine():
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
