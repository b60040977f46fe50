"""Runs a request's coroutine without an asyncio task, which would wait a turn of the loop at each step.

Such a coroutine may await futures, threads and sleeps. It cannot be cancelled, or use `asyncio.timeout`.
"""

import asyncio
from collections.abc import Coroutine, Generator
from typing import Any

from flowgauge.service.monitoring.logs import logger


def resume(coroutine: Coroutine, result: Any = None, error: Exception | None = None) -> None:
    """Run it until it waits or ends. Never raises, so that one request cannot stop its batch."""
    try:
        awaited = coroutine.send(result) if error is None else coroutine.throw(error)
    except StopIteration:
        return
    except Exception:
        return logger.exception("request failed")
    if type(awaited) is Promise:
        awaited.waiter = coroutine
    elif awaited is None:
        asyncio.get_running_loop().call_soon(resume, coroutine)
    else:
        awaited.add_done_callback(lambda _: resume(coroutine))


class Promise:
    """A future for such a coroutine to await at once. Settling it resumes the coroutine there and then."""

    __slots__ = ("waiter",)
    waiter: Coroutine

    def __await__(self) -> Generator["Promise", Any, Any]:
        return (yield self)

    def done(self) -> bool:
        return False

    def set_result(self, result: Any) -> None:
        resume(self.waiter, result)

    def set_exception(self, error: Exception) -> None:
        resume(self.waiter, error=error)
