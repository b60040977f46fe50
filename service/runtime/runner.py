"""One version of a model, in service. A request keeps the one it began with, so a swap disturbs none."""

import asyncio
from collections.abc import Awaitable
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgauge.service.api.bodies.json_bodies import SLICE_VALUES, let_others_pass
from flowgauge.service.api.protocol import SampleRequest
from flowgauge.service.http.calls import Call
from flowgauge.service.monitoring.flagged import FlaggedLog
from flowgauge.service.monitoring.metrics import BatchMetrics, ModelMetrics
from flowgauge.service.monitoring.shared_metrics import SharedMetrics
from flowgauge.service.runtime.batcher import Batcher, Outputs, join_outputs
from flowgauge.service.runtime.operations import Operations
from flowgauge.service.runtime.shadow import Shadow
from flowgauge.service.settings import Settings

if TYPE_CHECKING:
    from flowgauge.models.model import Model

OPERATIONS = ("log_prob", "sample", "explain", "encode", "decode")
SMALL_REQUEST_ROWS = 64  # larger requests queue apart, so that they never delay the small ones
PLAIN_ROW_VALUES = 64  # a wider row, or an image, counts as several in the queue
SLOW_BATCH_ROWS = 8  # for explanations and costly rows, which take milliseconds a row


class Runner:
    def __init__(
        self,
        model: "Model",
        settings: Settings,
        shared: SharedMetrics,
        log: FlaggedLog | None,
        is_candidate: bool = False,
    ) -> None:
        self.model = model
        self.name: str = model.name
        self.label: str = model.label
        self.schema = model.schema
        self.metrics = ModelMetrics(shared, model)
        self.flagged_log = log
        self.is_candidate = is_candidate
        self.shadow: Shadow | None = None  # of its candidate, if it has one
        self.broken = False
        self.row_cost = max(1, self.schema.width // PLAIN_ROW_VALUES)
        # Binds only for images, where a few bytes of the body become many pixels.
        self.max_rows = max(1, min(settings.max_rows, 4 * settings.max_body_bytes // self.schema.width))
        self._operations = Operations(model, self.metrics)
        self._small: dict[str, Batcher] = {}
        self._bulk: dict[str, Batcher] = {}
        for name in OPERATIONS:
            is_slow = name == "explain" or self.schema.is_costly
            slow_rows = SLOW_BATCH_ROWS if name == "explain" else max(SLOW_BATCH_ROWS, self.schema.chunk_rows)
            max_rows = min(settings.max_batch_rows, slow_rows) if is_slow else settings.max_batch_rows
            work, metrics = getattr(self._operations, name), BatchMetrics(shared, self.name, name)
            self._small[name] = Batcher(work, max_rows, metrics, may_use_loop=not is_slow)
            self._bulk[name] = Batcher(work, max_rows, metrics, may_use_loop=not is_slow)

    def run(self, operation: str, call: Call, payload: Any, size: int, option: Any) -> Awaitable[Outputs]:
        """The outputs for `size` rows, given as JSON rows, an array from the schema, or a SampleRequest."""
        batcher = (self._bulk if call.is_bulk else self._small)[operation]
        if not call.is_bulk and size <= batcher.max_rows:
            return batcher.submit(call, payload, size, option)
        return self._run_in_slices(batcher, call, payload, operation == "decode", option)

    async def _run_in_slices(
        self, batcher: Batcher, call: Call, payload: Any, latent: bool, option: Any
    ) -> Outputs:
        # All rows are checked before any is scored, so a refused request leaves no trace in the counts.
        if isinstance(payload, SampleRequest):
            payload = await self._draw_noise(payload)
        elif isinstance(payload, list):
            payload = await self.convert(payload, latent)
        parts = []
        for start in range(0, len(payload), batcher.max_rows):
            rows = payload[start : start + batcher.max_rows]
            parts.append(await batcher.submit(call, rows, len(rows), option))  # large requests take turns
        return join_outputs(parts)

    async def _draw_noise(self, request: SampleRequest) -> np.ndarray:
        if request.n * self.schema.width <= SLICE_VALUES:
            return self._operations.noise(request)
        return await asyncio.to_thread(self._operations.noise, request)

    async def convert(self, inputs: list, latent: bool = False) -> np.ndarray:
        """Empties `inputs` as it goes: freeing a million parsed numbers at once would hold the loop."""
        if self.schema.is_costly:
            return await asyncio.to_thread(self.schema.from_json, inputs, latent=latent)
        parts, step = [], max(1, SLICE_VALUES // self.schema.width)
        for start in range(0, len(inputs), step):
            if start:
                await let_others_pass()
            parts.append(self.schema.from_json(inputs[:step], latent=latent, rows_before=start))
            del inputs[:step]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    async def check_health(self, patience: float) -> None:
        """Mark the model broken while a call hangs, or if it fails even on its warm-up rows."""
        batchers = [*self._small.values(), *self._bulk.values()]
        now = perf_counter()
        if any(now - (batcher.running_since or now) > patience for batcher in batchers):
            self.broken = True
        elif self.broken or any(batcher.failed for batcher in batchers):
            for batcher in batchers:
                batcher.failed = False
            try:
                await asyncio.to_thread(self.model.warm_up)
                self.broken = False
            except Exception:
                self.broken = True
