"""The models that a worker serves, kept in step with their folders."""

import asyncio
import contextlib
import gc
import logging
import os
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from flowgauge.models import store
from flowgauge.models.errors import FlowgaugeError, InputError, ModelError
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
        self._refused: int | None = None
        self._retry_at = 0.0

    def load_first(self) -> "Model":
        try:
            return self.load(store.current_version(self.folder))
        except FlowgaugeError:
            if not self._last_good.exists():
                raise
            return self.load(int(self._last_good.read_text()))

    def load(self, version: int) -> "Model":
        try:
            model = self._load(self.folder, version)
            model.warm_up()
        except FlowgaugeError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise ModelError(f"version {version} of {self.folder} does not run: {cause}") from error
        with contextlib.suppress(OSError):
            draft = self._last_good.with_suffix(f".{os.getpid()}")
            draft.write_text(str(version))
            draft.replace(self._last_good)
        return model

    def load_if_changed(self, serving: int) -> "Model | None":
        """The folder's current version if it is another, and due a try. Raises if it is refused."""
        wanted = 0  # stands for a folder that names no version
        try:
            wanted = store.current_version(self.folder)
            is_due = wanted != self._refused or monotonic() > self._retry_at
            model = self.load(wanted) if wanted != serving and is_due else None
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
        """The model called "name" or "name:version"; if just one is served, it needs no naming."""
        if runner := self.runners.get(self.sole_name if wanted is None else wanted):  # type: ignore[arg-type]
            return runner
        labels = {runner.label: runner for runner in self.runners.values()}
        if wanted is None:
            raise InputError(f"the field 'model' must name one of {', '.join(labels)}")
        if wanted not in labels:
            raise HttpError(404, f"the model {wanted[:80]!r} is not served; these are: {', '.join(labels)}")
        return labels[wanted]

    async def refresh(self) -> None:
        """Load, check and warm any new version off the loop, then swap it in."""
        for name, slot in self._slots.items():
            serving = self.runners[name].model.version
            try:
                model = await asyncio.to_thread(slot.load_if_changed, serving)
            except (FlowgaugeError, OSError) as error:
                self._reloads(name)[1] += 1
                logger.error("still serving %s:%d: %s", name, serving, error)
            else:
                if model:
                    self._swap_in(name, model)
                    self._reloads(name)[0] += 1
                    logger.info("now serving %s", model.label)
                    asyncio.get_running_loop().call_later(1, gc.collect)  # once its last requests are done
            self._failing(name)[0] = slot.is_failing

    def _swap_in(self, name: str, model: "Model") -> None:
        self.runners[name] = Runner(model, self._settings, self._shared, self._flagged_log)
        self.runners[name].metrics.announce()

    def _reloads(self, name: str) -> "memoryview[float]":
        return self._shared.cells(
            "reloads", [{"model": name, "result": result} for result in ("ok", "failed")]
        )

    def _failing(self, name: str) -> "memoryview[float]":
        return self._shared.cells("reload_failing", [{"model": name}])
