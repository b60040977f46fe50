"""Which versions of a model folder have been current, so that a rollback knows where to go."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

HISTORY = "history"
ROLLBACK = "rollback"
FOUND = "found"  # current by no command of ours: copied in by hand, or saved before histories were kept


class Change(NamedTuple):
    version: int
    action: str
    time: str

    @classmethod
    def now(cls, version: int, action: str) -> "Change":
        return cls(version, action, datetime.now(UTC).isoformat(timespec="seconds"))


def read(folder: Path, current: int | None, versions: list[int]) -> list[Change]:
    """The changes, oldest first. They end at `current`, if the folder names one."""
    changes = []
    with suppress(FileNotFoundError):
        for line in (folder / HISTORY).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # one damaged line must not prevent a rollback
                changes.append(Change(**json.loads(line)))
    if not changes:
        changes = [Change.now(version, FOUND) for version in versions if version <= (current or version)]
    standing = lineage(changes)
    if current is not None and standing[-1:] != [current]:
        changes.append(Change.now(current, ROLLBACK if current in standing else FOUND))
    return changes


def lineage(changes: list[Change]) -> list[int]:
    """The versions that have been current, oldest first, without those that a rollback has undone."""
    standing: list[int] = []
    for change in changes:
        if change.action == ROLLBACK and change.version in standing:
            while standing[-1] != change.version:
                standing.pop()
        else:
            standing.append(change.version)
    return standing


def dump(changes: list[Change]) -> bytes:
    return "".join(json.dumps(change._asdict()) + "\n" for change in changes).encode()
