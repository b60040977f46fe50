"""Lets concurrent requests share a model call.

There is no timer: a batch is whatever queued while the event loop had requests to read, or while the
previous batch ran. A lone request therefore waits for nothing, and batches grow with the load.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from time import perf_counter
from typing import Any

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.service.http.calls import Call
from flowgauge.service.monitoring.metrics import BatchMetrics

# A hand-over to a thread costs more than a small batch does, but a long call would hold up the whole loop.
ON_LOOP_SECONDS = 0.003
GATHERING_TURNS = 4

# Apart from the loop's own pool, where a model call could queue behind conversions. One per batcher.
_THREADS = ThreadPoolExecutor(64, "flowgauge-batch")

Outputs = Sequence[Any]  # parallel lists or arrays, one item per row


class Job:
    __slots__ = ("call", "future", "option", "payload", "queued", "size")

    def __init__(self, call: Call, payload: Any, size: int, option: Any, future: asyncio.Future) -> None:
        self.call = call
        self.payload = payload
        self.size = size
        self.option = option  # jobs share a call only if this is equal
        self.future = future
        self.queued = perf_counter()


# Gives the outputs of the jobs that it accepted, in order, and an error for each of the others.
Work = Callable[[list[Job]], tuple[Outputs, dict[Job, Exception]]]


class Batcher:
    def __init__(self, work: Work, max_rows: int, metrics: BatchMetrics, may_use_loop: bool) -> None:
        self.max_rows = max_rows
        self.failed = False  # a model call has raised
        self.running_since: float | None = None  # of the call now in a thread
        self._work = work
        self._metrics = metrics
        self._loop_seconds = ON_LOOP_SECONDS if may_use_loop else 0
        self._loop_rows = 0.0  # how many rows fit in that time, going by the last call
        self._waiting: deque[Job] = deque()
        self._is_busy = False  # a batch is due or running

    def submit(self, call: Call, payload: Any, size: int, option: Any = None) -> "asyncio.Future[Outputs]":
        """Queue `size` rows, at most `max_rows`."""
        if not self._is_busy:
            self._is_busy = True
            asyncio.get_running_loop().call_soon(self._gather, 1, GATHERING_TURNS)
        future = call.new_future()
        self._waiting.append(Job(call, payload, size, option, future))
        return future

    def _gather(self, seen: int, turns: int) -> None:
        """While each turn of the loop brings more requests, give it another: a call's fixed cost is high."""
        if turns and len(self._waiting) > seen:
            asyncio.get_running_loop().call_soon(self._gather, len(self._waiting), turns - 1)
        else:
            self._run_next()

    def _run_next(self) -> None:
        jobs, rows = self._take_batch()
        if not jobs:
            self._is_busy = False
        elif rows <= self._loop_rows:
            self._deliver(jobs, *self._attempt(jobs))
        else:
            self.running_since = perf_counter()
            running = asyncio.get_running_loop().run_in_executor(_THREADS, self._attempt, jobs)
            running.add_done_callback(lambda done: self._deliver(jobs, *done.result()))

    def _take_batch(self) -> tuple[list[Job], int]:
        jobs: list[Job] = []
        rows, now, waiting, observe_wait = 0, perf_counter(), self._waiting, self._metrics.wait.observe
        while waiting:
            job = waiting[0]
            if jobs and (rows + job.size > self.max_rows or job.option != jobs[0].option):
                break
            waiting.popleft()
            if reason := job.call.reason_to_skip(now):
                _fail(job, reason)
            else:
                observe_wait(now - job.queued)
                jobs.append(job)
                rows += job.size
        return jobs, rows

    def _attempt(self, jobs: list[Job]) -> tuple[Outputs, dict[Job, Exception], float]:
        started = perf_counter()
        try:
            outputs, errors = self._work(jobs)
            expected = sum([job.size for job in jobs if job not in errors])
            for output in outputs:
                if len(output) != expected:
                    raise RuntimeError("the model gave another number of rows than it was given")
        except Exception as error:
            self.failed |= not isinstance(error, InputError)
            outputs, errors = (), dict.fromkeys(jobs, error)
            if len(jobs) > 1:
                return *self._attempt_each(jobs), perf_counter() - started
        return outputs, errors, perf_counter() - started

    def _attempt_each(self, jobs: list[Job]) -> tuple[Outputs, dict[Job, Exception]]:
        """So that a request which makes the model fail takes no other with it."""
        attempts = [self._attempt([job]) for job in jobs]
        errors = {job: error for _, failures, _ in attempts for job, error in failures.items()}
        return join_outputs([outputs for outputs, failures, _ in attempts if not failures]), errors

    def _deliver(self, jobs: list[Job], outputs: Outputs, errors: dict[Job, Exception], took: float) -> None:
        start = 0
        for job in jobs:
            if job in errors:
                _fail(job, errors[job])
                continue
            own = slice(start, start := start + job.size)
            if not job.future.done():
                job.future.set_result([output[own] for output in outputs])
        if start:
            self._metrics.rows.observe(start)
            self._metrics.duration.observe(took)
            self._loop_rows = start * self._loop_seconds / took
        self.running_since = None
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._run_next)
        else:
            self._is_busy = False


def _fail(job: Job, error: Exception) -> None:
    if not job.future.done():
        job.future.set_exception(error)


def join_outputs(parts: list[Outputs]) -> Outputs:
    """The outputs of several calls, as if of one."""
    if len(parts) == 1:
        return parts[0]
    return [
        np.concatenate(pieces) if isinstance(pieces[0], np.ndarray) else list(chain.from_iterable(pieces))
        for pieces in zip(*parts, strict=True)
    ]
