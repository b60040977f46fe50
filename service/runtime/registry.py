"""The models that a worker serves, and their candidates, kept in step with their folders."""

import asyncio
import gc
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from flowgauge.models.errors import FlowgaugeError, InputError
from flowgauge.service.http.calls import HttpError
from flowgauge.service.monitoring.flagged import FlaggedLog
from flowgauge.service.monitoring.metrics import ShadowMetrics
from flowgauge.service.monitoring.shared_metrics import SharedMetrics, UnsharedMetrics
from flowgauge.service.runtime.runner import Runner
from flowgauge.service.runtime.shadow import Shadow
from flowgauge.service.runtime.slot import Slot
from flowgauge.service.settings import Settings

if TYPE_CHECKING:
    from flowgauge.models.model import Model

logger = logging.getLogger(__name__)


class Registry:
    def __init__(
        self,
        settings: Settings,
        slots: list[Slot],
        shared: SharedMetrics,
        log: FlaggedLog | None,
        is_strained: Callable[[], bool],
    ) -> None:
        self._settings, self._shared, self._flagged_log = settings, shared, log
        self._is_strained = is_strained
        self.runners: dict[str, Runner] = {}
        self._candidates: dict[str, Runner] = {}
        self._slots: dict[str, Slot] = {}
        for slot in slots:
            model = slot.load_first()
            if model.name in self._slots:
                raise InputError(f"{self._slots[model.name].folder} and {slot.folder} have the same name")
            self._slots[model.name] = slot
            self._swap_in(model.name, model)
            self._reloads(model.name)
        for name in self._slots:
            self._set_candidate(name, self._load_candidate(name))
            self._report(name)
        self.sole_name = next(iter(self.runners)) if len(self.runners) == 1 else None

    def pick(self, wanted: str | None) -> Runner:
        """The model called "name", "name:candidate", "name:version" or "name:version@checksum".

        A sole one needs no naming.
        """
        if runner := self.runners.get(self.sole_name if wanted is None else wanted):  # type: ignore[arg-type]
            return runner
        if wanted is None:
            current = ", ".join(runner.label for runner in self.runners.values())
            raise InputError(f"the field 'model' must name one of {current}")
        name, _, version = wanted.rpartition(":")
        if version == "candidate" and name in self._candidates:
            return self._candidates[name]
        loaded = [*self.runners.values(), *self._candidates.values()]
        for runner in loaded:
            if wanted in (runner.label, f"{runner.label}@{runner.model.identity.checksum}"):
                return runner
        labels = ", ".join(runner.label for runner in loaded)
        raise HttpError(404, f"the model {wanted[:160]!r} is not served; these are: {labels}")

    def describe(self) -> list[dict[str, Any]]:
        candidates = {name: runner.model.describe() for name, runner in self._candidates.items()}
        return [
            runner.model.describe() | {"candidate": candidates.get(name)}
            for name, runner in self.runners.items()
        ]

    async def refresh(self) -> None:
        """Load, check and warm any new version off the loop, then swap it in."""
        for name in self._slots:
            await self._refresh_current(name)
        for name in self._slots:
            self._set_candidate(name, await asyncio.to_thread(self._load_candidate, name))
            self._report(name)

    async def _refresh_current(self, name: str) -> None:
        slot, serving = self._slots[name], self.runners[name].model
        try:
            model = await asyncio.to_thread(slot.current.follow, serving, self._candidate(name))
        except (FlowgaugeError, OSError) as error:
            self._reloads(name)[1] += 1
            logger.error("still serving %s: %s", serving.label, error)
        else:
            if model and model is not serving:
                self._swap_in(name, slot.remember(model))
                self._reloads(name)[0] += 1
                logger.info("now serving %s", model.label)
                _collect_later()
        self._report(name)

    def _swap_in(self, name: str, model: "Model") -> None:
        if name in self.runners:
            self.runners[name].metrics.retire()
        self.runners[name] = Runner(model, self._settings, self._shared, self._flagged_log)
        self.runners[name].metrics.announce()
        if model is self._candidate(name):
            del self._candidates[name]
        self._connect_shadow(name)

    def _candidate(self, name: str) -> "Model | None":
        return runner.model if (runner := self._candidates.get(name)) else None

    def _load_candidate(self, name: str) -> "Model | None":
        """Never raises: whatever is wrong with a candidate, the current version is served."""
        slot, loaded, serving = self._slots[name], self._candidate(name), self.runners[name].model
        try:
            model = slot.candidate.follow(loaded, serving)
            if loaded and model is not loaded and slot.is_current(loaded):
                return loaded  # promoted this moment; the next refresh swaps it in
        except Exception as error:
            logger.error("the candidate of %s is refused: %s", name, error)
            return None
        return None if model is serving else model

    def _set_candidate(self, name: str, model: "Model | None") -> None:
        if model is self._candidate(name):
            return
        if self._candidates.pop(name, None):
            _collect_later()
        if model:
            self._candidates[name] = Runner(model, self._settings, UnsharedMetrics(), None, is_candidate=True)
            logger.info("now trying %s as a candidate", model.label)
        self._connect_shadow(name)

    def _connect_shadow(self, name: str) -> None:
        candidate, share = self._candidate(name), self._settings.shadow_share
        metrics = ShadowMetrics(self._shared, name)  # its counters start at 0, before any candidate
        shadow = Shadow(candidate, share, metrics, self._is_strained) if candidate and share else None
        self.runners[name].shadow = shadow

    def _report(self, name: str) -> None:
        slot, candidate = self._slots[name], self._candidate(name)
        gauges = {
            "reload_failing": slot.current.is_failing,
            "candidate_failing": slot.candidate.is_failing,
            "candidate_version": candidate.version if candidate else 0,
        }
        for gauge, value in gauges.items():
            self._shared.cells(gauge, [{"model": name}])[0] = value

    def _reloads(self, name: str) -> "memoryview[float]":
        results = [{"model": name, "result": result} for result in ("ok", "failed")]
        return self._shared.cells("reloads", results)


def _collect_later() -> None:
    """Free a replaced model, once its last requests are done."""
    asyncio.get_running_loop().call_later(1, gc.collect)
