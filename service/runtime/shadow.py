"""Has a candidate score some of the rows that the current version has answered, and counts how they differ.

Nothing here is awaited by a request, so the candidate can fail, crawl or hang without a caller noticing.
"""

import asyncio
import logging
import math
import random
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.service.monitoring.metrics import ShadowMetrics

if TYPE_CHECKING:
    from flowgauge.models.model import Model

TIME_SHARE = 0.03  # of the worker's time; `python -m benchmarks.http shadow` measures what callers lose
DELAY_SECONDS = 0.05  # the replies leave meanwhile, and more rows gather to share the call
MAX_ROWS, MAX_COSTLY_ROWS = 256, 2  # that wait for a call

Flags = np.ndarray | list[bool]

logger = logging.getLogger(__name__)


class Excerpt(NamedTuple):
    """Consecutive rows of a request as the caller sent them, since the candidate may read them otherwise."""

    sent: Any
    history: Any  # what came before `sent`, if the request had a history
    skipped: int  # the first rows of `sent` that are there only as the past of the others
    span: slice  # the place of those others in the request


class Shadow:
    def __init__(
        self, candidate: "Model", share: float, metrics: ShadowMetrics, is_strained: Callable[[], bool]
    ) -> None:
        self._model, self._share, self._metrics, self._is_strained = candidate, share, metrics, is_strained
        self._max_rows = MAX_COSTLY_ROWS if candidate.schema.is_costly else MAX_ROWS
        self._waiting: list[tuple[Excerpt, Flags]] = []
        self._room = self._max_rows
        self._credit = 0.0  # the rows that the share allows, less those taken
        self._next_at = 0.0  # the credit at which to take more
        self._is_busy = False  # a call is due or running
        self._rested_at = 0.0
        self._has_failed = False

    def choose(self, sent: Any, history: Any) -> Excerpt | None:
        """The rows of a request to shadow, if any. Ask before converting a list, which empties it."""
        if self._room <= 0 or not len(sent):
            return None
        self._credit += self._share * len(sent)
        if self._credit <= self._next_at:
            return None
        count = min(math.ceil(self._credit), len(sent), self._room)
        self._credit = min(self._credit - count, 1)
        # Not at even steps, which would pick the same few of callers that take turns.
        self._next_at = random.random() * (1 - self._share)
        start = random.randint(0, len(sent) - count)
        skipped = start if self._model.schema.history_rows else 0
        return Excerpt(sent[start - skipped : start + count], history, skipped, slice(start, start + count))

    def add(self, excerpt: Excerpt, is_ood: Flags) -> None:
        """`is_ood` holds the current version's verdicts on the whole request, at its own rate."""
        if self._room > 0:
            self._room -= len(verdicts := is_ood[excerpt.span])
            self._waiting.append((excerpt, verdicts))
            self._schedule()

    def _schedule(self) -> None:
        if self._waiting and not self._is_busy:
            self._is_busy = True
            delay = max(DELAY_SECONDS, self._rested_at - perf_counter())
            asyncio.get_running_loop().call_later(delay, self._start)

    def _start(self) -> None:
        waiting, self._waiting, self._room = self._waiting, [], self._max_rows
        if self._is_strained():
            self._is_busy = False
            return
        started = perf_counter()

        def rest(_: asyncio.Future) -> None:
            self._is_busy, self._rested_at = False, started + (perf_counter() - started) / TIME_SHARE
            self._schedule()

        asyncio.get_running_loop().run_in_executor(None, self._compare, waiting).add_done_callback(rest)

    def _compare(self, waiting: list[tuple[Excerpt, Flags]]) -> None:
        current = np.concatenate([verdicts for _, verdicts in waiting])
        try:
            rows = self._convert([excerpt for excerpt, _ in waiting])
            self._metrics.count_compared(current, self._model.judge(rows).is_ood)
        except Exception as error:
            if isinstance(error, InputError) and len(waiting) > 1:
                for one in waiting:  # as it would after a promotion, it refuses only the requests at fault
                    self._compare([one])
                return
            self._metrics.count_failed(len(current))
            if not self._has_failed:
                self._has_failed = True
                logger.exception("the candidate %s cannot score some live rows", self._model.label)

    def _convert(self, excerpts: list[Excerpt]) -> np.ndarray:
        schema = self._model.schema
        if not schema.history_rows and all(type(excerpt.sent) is list for excerpt in excerpts):
            return schema.from_json([row for excerpt in excerpts for row in excerpt.sent])
        parts = [schema.from_request(sent, history)[skipped:] for sent, history, skipped, _ in excerpts]
        return np.concatenate(list(map(np.asarray, parts)))
