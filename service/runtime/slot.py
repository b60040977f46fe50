"""One model folder, and the loading of the versions that it names."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from flowgauge.models import store
from flowgauge.models.errors import FlowgaugeError, ModelError, one_line

if TYPE_CHECKING:
    from flowgauge.models.model import Model

RETRY_SECONDS = 30  # a refused version may have been half copied


class Pointer:
    """Follows one of the folder's two pointers: to its current version, or to its candidate."""

    def __init__(
        self, folder: Path, read: Callable[[Path], int | None], load: Callable[[int], "Model"]
    ) -> None:
        self._folder, self._read, self._load = folder, read, load
        self._refused: store.Identity | None = None
        self._retry_at = 0.0

    def follow(self, *loaded: "Model | None") -> "Model | None":
        """The version that it names, from among `loaded` if one has the same content.

        None if it names none, or one that was refused and is not due another try. A refusal raises.
        """
        wanted = store.Identity(0, "")  # stands for a pointer that cannot be read
        try:
            model = None
            if (version := self._read(self._folder)) is not None:
                wanted = store.identify(self._folder, version)
                model = next((model for model in loaded if model and model.identity == wanted), None)
                if model is None and self._is_waiting(wanted):
                    return None
                model = model or self._load(version)
        except (FlowgaugeError, OSError):
            if self._is_waiting(wanted):
                return None
            self._refused, self._retry_at = wanted, monotonic() + RETRY_SECONDS
            raise
        self._refused = None
        return model

    def _is_waiting(self, wanted: store.Identity) -> bool:
        return wanted == self._refused and monotonic() <= self._retry_at

    @property
    def is_failing(self) -> bool:
        return self._refused is not None


class Slot:
    def __init__(self, model: Path, last_good: Path, load: Callable[[Path, int], "Model"]) -> None:
        """If `model` has the form FOLDER:N, that version is served for good, and with no candidate."""
        self.folder, pinned = store.locate(model)
        self._current_version = store.current_version if pinned is None else lambda _: pinned
        candidate_version = store.candidate_version if pinned is None else lambda _: None
        self.current = Pointer(self.folder, self._current_version, self._load_warm)
        self.candidate = Pointer(self.folder, candidate_version, self._load_warm)
        self._last_good = last_good  # shared with the other workers, and with this one's replacement
        self._load = load

    def load_first(self) -> "Model":
        try:
            return self.remember(self._load_warm(self._current_version(self.folder)))
        except FlowgaugeError:
            if not self._last_good.exists():
                raise
            last_good = store.Identity(*json.loads(self._last_good.read_text()))
            if store.identify(self.folder, last_good.version) != last_good:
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

    def remember(self, model: "Model") -> "Model":
        with contextlib.suppress(OSError):
            draft = self._last_good.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(model.identity))
            draft.replace(self._last_good)
        return model

    def is_current(self, model: "Model") -> bool:
        with contextlib.suppress(FlowgaugeError):
            return model.identity == store.identify(self.folder, self._current_version(self.folder))
        return False
