"""The models that a worker serves, kept in step with their folders."""

import asyncio
import contextlib
import gc
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from flowgauge.models import store
from flowgauge.models.errors import FlowgaugeError, InputError, ModelError, one_line
from flowgauge.service.http.calls import HttpError
from flowgauge.service.monitoring.flagged import FlaggedLog
from flowgauge.service.monitoring.shared_metrics import SharedMetrics
from flowgauge.service.runtime.runner import Runner
from flowgauge.service.settings import Settings

if TYPE_CHECKING:
    from flowgauge.models.model import Model

RETRY_SECONDS = 30  # a refused version may have been half copied

logger = logging.getLogger(__name__)


class Slot:
    """One model folder, and the version of it that is in service."""

    def __init__(self, folder: Path, last_good: Path, load: Callable[[Path, int], "Model"]) -> None:
        self.folder = folder
        self._last_good = last_good  # shared with the other workers, and with this one's replacement
        self._load = load
        self._refused: store.Identity | None = None
        self._retry_at = 0.0

    def load_first(self) -> "Model":
        try:
            return self._remember(self._load_warm(store.current_version(self.folder)))
        except FlowgaugeError:
            last_good = (
                store.Identity(*json.loads(self._last_good.read_text())) if self._last_good.exists() else None
            )
            if last_good is None or store.identify(self.folder, last_good.version) != last_good:
                raise
            return self._load_warm(last_good.version)

    def _load_warm(self, version: int) -> "Model":
        try:
            model = self._load(self.folder, version)
            model.warm_up()
        except FlowgaugeError:
            raise
        except Exception as error:
            cause = one_line(error)
            raise ModelError(f"version {version} of {self.folder} does not run: {cause}") from error
        return model

    def _remember(self, model: "Model") -> "Model":
        with contextlib.suppress(OSError):
            draft = self._last_good.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(model.identity))
            draft.replace(self._last_good)
        return model

    def load_if_changed(self, serving: store.Identity) -> "Model | None":
        """The folder's current version if its content is another, and due a try. Raises if it is refused."""
        wanted = store.Identity(0, "")  # stands for a folder that names no version
        try:
            wanted = store.identify(self.folder, store.current_version(self.folder))
            is_due = wanted != self._refused or monotonic() > self._retry_at
            model = self._remember(self._load_warm(wanted.version)) if wanted != serving and is_due else None
        except (FlowgaugeError, OSError):
            if wanted == self._refused and monotonic() <= self._retry_at:
                return None
            self._refused, self._retry_at = wanted, monotonic() + RETRY_SECONDS
            raise
        if model or wanted == serving:
            self._refused = None
        return model

    @property
    def is_failing(self) -> bool:
        return self._refused is not None


class Registry:
    def __init__(
        self, settings: Settings, slots: list[Slot], shared: SharedMetrics, log: FlaggedLog | None
    ) -> None:
        self._settings, self._shared, self._flagged_log = settings, shared, log
        self.runners: dict[str, Runner] = {}
        self._slots: dict[str, Slot] = {}
        for slot in slots:
            model = slot.load_first()
            if model.name in self._slots:
                raise InputError(f"{self._slots[model.name].folder} and {slot.folder} have the same name")
            self._slots[model.name] = slot
            self._swap_in(model.name, model)
            self._reloads(model.name)
            self._failing(model.name)
        self.sole_name = next(iter(self.runners)) if len(self.runners) == 1 else None

    def pick(self, wanted: str | None) -> Runner:
        """The model called "name", "name:version" or "name:version@checksum". A sole one needs no naming."""
        if runner := self.runners.get(self.sole_name if wanted is None else wanted):  # type: ignore[arg-type]
            return runner
        labels = {runner.label: runner for runner in self.runners.values()}
        if wanted is None:
            raise InputError(f"the field 'model' must name one of {', '.join(labels)}")
        for label, runner in labels.items():
            if wanted in (label, f"{label}@{runner.model.identity.checksum}"):
                return runner
        raise HttpError(404, f"the model {wanted[:160]!r} is not served; these are: {', '.join(labels)}")

    async def refresh(self) -> None:
        """Load, check and warm any new version off the loop, then swap it in."""
        for name, slot in self._slots.items():
            serving = self.runners[name].model.identity
            try:
                model = await asyncio.to_thread(slot.load_if_changed, serving)
            except (FlowgaugeError, OSError) as error:
                self._reloads(name)[1] += 1
                logger.error("still serving %s:%d: %s", name, serving.version, error)
            else:
                if model:
                    self._swap_in(name, model)
                    self._reloads(name)[0] += 1
                    logger.info("now serving %s", model.label)
                    asyncio.get_running_loop().call_later(1, gc.collect)  # once its last requests are done
            self._failing(name)[0] = slot.is_failing

    def _swap_in(self, name: str, model: "Model") -> None:
        if name in self.runners:
            self.runners[name].metrics.retire()
        self.runners[name] = Runner(model, self._settings, self._shared, self._flagged_log)
        self.runners[name].metrics.announce()

    def _reloads(self, name: str) -> "memoryview[float]":
        return self._shared.cells(
            "reloads", [{"model": name, "result": result} for result in ("ok", "failed")]
        )

    def _failing(self, name: str) -> "memoryview[float]":
        return self._shared.cells("reload_failing", [{"model": name}])
