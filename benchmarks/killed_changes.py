"""Runs a change to a model folder in a process of its own, which is killed part of the way through."""

import multiprocessing
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

_WRITES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link")  # Python's audit events
_SLOW_IMPORTS = ["flowgauge.models.model", "flowgauge.models.table.schema", "httpx"]


class KilledChanges:
    """Each kind of change is killed one write later than the time before, and starts over after its last."""

    def __init__(self) -> None:
        self.kills: Counter[str] = Counter()
        self._next_write: Counter[str] = Counter()
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(_SLOW_IMPORTS)

    def attempt(self, change: Callable[..., Any], folder: Path, *arguments: Any, **options: Any) -> None:
        name = change.__name__
        self._next_write[name] += 1
        job = self._next_write[name], change, (folder, *arguments), options
        process = self._processes.Process(target=_run_until, args=job)
        process.start()
        process.join()
        if process.exitcode == -signal.SIGKILL:
            self.kills[name] += 1
        elif process.exitcode == 0:
            self._next_write[name] = 0
        else:
            raise RuntimeError(f"{name} failed")


def _run_until(writes: int, change: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> None:
    def count(event: str, details: tuple) -> None:
        nonlocal writes
        if event in _WRITES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            writes -= 1
            if not writes:
                signal.raise_signal(signal.SIGKILL)

    sys.addaudithook(count)
    change(*arguments, **options)
