"""What has happened in a model folder, so that a rollback knows where to go and `info` can tell."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

HISTORY = "history"
TRAIN, CALIBRATE, PROMOTE, ROLLBACK = "train", "calibrate", "promote", "rollback"
FOUND = "found"  # current by no command of ours: copied in by hand, or saved before histories were kept
CANDIDATE, PRUNE = "candidate", "prune"  # the two that leave the current version as it is


class Change(NamedTuple):
    version: int
    action: str
    time: str

    @classmethod
    def now(cls, version: int, action: str) -> "Change":
        return cls(version, action, datetime.now(UTC).isoformat(timespec="seconds"))

    @property
    def makes_current(self) -> bool:
        return self.action not in (CANDIDATE, PRUNE)


def recorded(folder: Path) -> list[Change]:
    changes = []
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in (folder / HISTORY).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # one damaged line must not prevent a rollback
                changes.append(Change(**json.loads(line)))
    return changes


def read(folder: Path, current: int | None, candidate: int | None, versions: list[int]) -> list[Change]:
    """The changes, oldest first, with those that the folder shows but that were never written down."""
    changes = recorded(folder)
    if not changes:
        earlier = [version for version in versions if version <= (current or version)]
        changes = [Change.now(version, FOUND) for version in earlier if version != candidate]
    standing = lineage(changes)
    if current is not None and standing[-1:] != [current]:
        changes.append(Change.now(current, ROLLBACK if current in standing else FOUND))
    if candidate is not None and all(change.version != candidate for change in changes):
        changes.append(Change.now(candidate, CANDIDATE))
    return changes


def lineage(changes: list[Change]) -> list[int]:
    """The versions that have been current, oldest first, without those that a rollback has undone."""
    standing: list[int] = []
    for change in changes:
        if change.action == ROLLBACK and change.version in standing:
            while standing[-1] != change.version:
                standing.pop()
        elif change.makes_current:
            standing.append(change.version)
    return standing


def dump(changes: list[Change]) -> bytes:
    return "".join(json.dumps(change._asdict()) + "\n" for change in changes).encode()
