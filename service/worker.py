"""One worker process, put together: models, routes, metrics and the upkeep that runs beside requests."""

import asyncio
import gc
import os
import signal
import sys
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from flowgauge.service.api.bodies.json_bodies import dump
from flowgauge.service.api.endpoints import Endpoints
from flowgauge.service.api.open_inference import OpenInference
from flowgauge.service.api.openapi import OPERATIONS, openapi_document
from flowgauge.service.api.pages import api_page_routes, explorer_routes, fixed_page
from flowgauge.service.api.reading import Reader
from flowgauge.service.http.calls import Call, HttpError, Reply
from flowgauge.service.http.capacity import Capacity
from flowgauge.service.http.gateway import Gateway, Route
from flowgauge.service.http.watchdog import Watchdog
from flowgauge.service.monitoring.flagged import FlaggedLog
from flowgauge.service.monitoring.logs import logger
from flowgauge.service.monitoring.metrics import Exporter, RequestMetrics
from flowgauge.service.monitoring.shared_metrics import SharedMetrics
from flowgauge.service.runtime.registry import Registry
from flowgauge.service.runtime.slot import Slot
from flowgauge.service.settings import Settings

if TYPE_CHECKING:
    from flowgauge.models.model import Model

HUNG_SECONDS = 300  # a model call that takes longer will never return
_PROBES = {
    **dict.fromkeys(("/livez", "/healthz", "/readyz"), Reply(b"\n", b"text/plain")),
    "/v2/health/live": Reply(dump({"live": True})),
    "/v2/health/ready": Reply(dump({"ready": True})),
}


class Worker:
    def __init__(self, settings: Settings, run_folder: Path, index: int = 1) -> None:
        """Load and warm every model. A server's workers share `run_folder`, and count `index` from 1."""
        self._settings, self._index = settings, index
        self._shared = shared = SharedMetrics(run_folder)
        self._exporter = Exporter(run_folder)
        log_bytes = settings.flagged_log_bytes // settings.workers
        log = FlaggedLog(settings.flagged_log, index, log_bytes) if settings.flagged_log else None
        slots = [
            Slot(folder, run_folder / f"{i}.version", self._load) for i, folder in enumerate(settings.models)
        ]
        self.capacity = Capacity(settings, shared)
        self.registry = Registry(settings, slots, shared, log, self.capacity.is_strained)
        self.watchdog = Watchdog(settings, self.capacity)
        metrics = RequestMetrics(shared)
        for name in self.registry.runners:
            for status in (200, 400, 500, 503, 504):
                metrics.declare(name, "log_prob", status)

        reader = Reader(settings, self.registry, self.capacity)
        endpoints = Endpoints(self.registry, reader)
        routes = {f"/{name}": Route("POST", getattr(endpoints, name), name) for name in OPERATIONS}
        routes["/models"] = Route("GET", endpoints.models, "models")
        routes["/metrics"] = Route("GET", self._metrics)
        routes["/docs.json"] = fixed_page(Reply(dump(openapi_document())))
        for path, reply in _PROBES.items():
            routes[path] = Route("GET", partial(self._health, reply), needs_key=False)
        routes |= api_page_routes() | explorer_routes()
        patterns = OpenInference(endpoints, reader).routes()
        default_model = self.registry.sole_name or "none"
        self.gateway = Gateway(settings, routes, patterns, self.capacity, metrics, default_model)

    def _load(self, folder: Path, version: int) -> "Model":
        import torch

        from flowgauge.models.host import usable_cores
        from flowgauge.models.model import Model

        settings, device = self._settings, self._settings.device
        if device in ("auto", "cuda") and torch.cuda.device_count() > 1:
            device = f"{device}:{(self._index - 1) % torch.cuda.device_count()}"
        threads = settings.threads or max(1, usable_cores() // settings.workers)
        model = Model.load(folder, version, device=device, threads=threads)
        model.compile_for_cpu()
        return model

    async def _metrics(self, call: Call) -> Reply:
        return Reply(await asyncio.to_thread(self._exporter.render), CONTENT_TYPE_PLAIN_0_0_4.encode())

    async def _health(self, healthy: Reply, call: Call) -> Reply:
        if any(runner.broken for runner in self.registry.runners.values()):
            raise HttpError(503, "a model has stopped working; the worker needs a restart")
        return healthy

    async def keep_up(self) -> None:
        """Until cancelled: follow the model folders, check the models, and end if the supervisor has."""
        tune_interpreter()
        self._shared.cells("workers", [{}])[0] = 1
        supervisor, interval = os.getppid(), self._settings.reload_interval
        next_reload = monotonic() + interval
        while os.getppid() == supervisor:
            await asyncio.sleep(min(interval or 1, 1))
            try:
                await self.check_models()
                if interval and monotonic() >= next_reload:
                    next_reload = monotonic() + interval
                    await self.registry.refresh()
            except Exception:
                logger.exception("upkeep failed")
        signal.raise_signal(signal.SIGTERM)

    async def check_models(self) -> None:
        for runner in list(self.registry.runners.values()):
            await runner.check_health(HUNG_SECONDS)


def tune_interpreter() -> None:
    gc.collect()
    gc.freeze()  # a full collection would walk all of torch, a pause of 100 ms and more
    gc.set_threshold(50_000)  # a parsed body is thousands of lists, none of them in a cycle
    sys.setswitchinterval(0.0005)  # the loop waits this long for a busy thread, at each turn
