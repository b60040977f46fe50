"""An optional log of flagged rows for people to review: JSON lines, capped in size."""

import logging
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgauge.models.calibration import Verdicts
from flowgauge.models.errors import InputError
from flowgauge.service.api.bodies.json_bodies import dump

if TYPE_CHECKING:
    from flowgauge.models.model import Model

logger = logging.getLogger(__name__)


class FlaggedLog:
    """One worker's two files, the current and the one before, which together stay within `max_bytes`."""

    def __init__(self, folder: Path, worker: int, max_bytes: int) -> None:
        self._path = folder / f"flagged-{worker}.jsonl"
        self._previous = folder / f"flagged-{worker}.previous.jsonl"
        self._max_file_bytes = max_bytes // 2
        self._lock = threading.Lock()
        self._is_failing = False
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        except OSError as error:
            raise InputError(
                f"the flagged-row log {self._path} cannot be written: {error.strerror}"
            ) from None

    def write(
        self, model: "Model", request_id: str, sent: Any, verdicts: Verdicts, ids: list[Any] | None
    ) -> None:
        """Log the flagged ones among a request's rows, as the caller sent them."""
        flagged = np.flatnonzero(verdicts.is_ood).tolist()
        shared = {"time": datetime.now(UTC), "model": model.label, "request_id": request_id}
        lines = []
        for index, row in zip(flagged, model.schema.as_sent(sent, flagged), strict=True):
            outputs = {name: getattr(verdicts, name)[index] for name in ("log_prob", "score", "p_value")}
            own_id = {"id": ids[index]} if ids else {}
            lines.append(dump({**shared, **own_id, **outputs, "row": row}) + b"\n")
        with self._lock:
            try:
                self._append([line for line in lines if len(line) <= self._max_file_bytes])
                self._is_failing = False
            except OSError as error:  # a full disk must not fail requests
                if not self._is_failing:
                    logger.error("the flagged-row log cannot be written: %s", error.strerror)
                self._is_failing = True

    def _append(self, lines: list[bytes]) -> None:
        remaining = iter(lines)
        line = next(remaining, None)
        while line:
            self._path.touch(mode=0o600)
            with self._path.open("ab") as file:
                room = self._max_file_bytes - file.tell()
                while line and len(line) <= room:
                    room -= file.write(line)
                    line = next(remaining, None)
            if line:
                self._path.replace(self._previous)
