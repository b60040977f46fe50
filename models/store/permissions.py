"""Who may read a model. It holds training rows, so it must be no more readable than their file."""

import stat
from pathlib import Path
from typing import NamedTuple


class Readers(NamedTuple):
    """Who may read something, besides its owner."""

    others: bool = True
    group: int | None = None  # the one group that may, where others may not

    @classmethod
    def of(cls, path: Path) -> "Readers":
        """Those who may read the file, or all of the folder."""
        found = [part.stat() for part in (path, *path.rglob("*")) if part.exists()]
        groups = {status.st_gid if status.st_mode & stat.S_IRGRP else None for status in found}
        others = all(status.st_mode & stat.S_IROTH for status in found)
        return cls(others, groups.pop() if len(groups) == 1 else None)

    def and_also(self, other: "Readers") -> "Readers":
        """Those who are among both."""
        if self.others or other.others:
            return other if self.others else self
        return Readers(False, self.group if self.group == other.group else None)

    def restrict(self, path: Path) -> None:
        """Shut everybody else out of `path`."""
        if not self.others:
            status = path.stat()
            barred = stat.S_IRWXO | (0 if status.st_gid == self.group else stat.S_IRWXG)
            path.chmod(stat.S_IMODE(status.st_mode) & ~barred)


ANYBODY = Readers()
