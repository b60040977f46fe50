"""Numbers that each worker writes to a memory-mapped file and any worker can read.

prometheus-client's own multi-process mode works the same way, but takes a lock and a system call per
update and has no way to observe a batch at once. Here an update is one addition in place, so nothing is
buffered: a scrape is exact at any moment, and a killed worker's counts stay.
"""

import json
import mmap
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

_CAPACITY = 2**21  # cells; the file is sparse, so only those in use take room


class Entry(NamedTuple):
    name: str
    labels: dict[str, str]
    cells: np.ndarray


class SharedMetrics:
    def __init__(self, folder: Path) -> None:
        stem = folder / f"{os.getpid()}-{uuid.uuid4().hex}"
        self._index = stem.with_suffix(".index")
        self._file = stem.with_suffix(".cells").open("w+b", buffering=0)
        self._file.truncate(8 * _CAPACITY)
        self._cells = memoryview(mmap.mmap(self._file.fileno(), 0)).cast("d")
        self._used = 0
        self._blocks: dict[str, memoryview[float]] = {}

    def cells(self, name: str, label_sets: Sequence[dict[str, str]], size: int = 1) -> "memoryview[float]":
        """`size` cells for each set of labels, side by side. Asking again gives the same cells."""
        key = json.dumps([name, label_sets, size])
        if key not in self._blocks:
            start, count = self._used, size * len(label_sets)
            try:
                self._file.seek(8 * start)
                self._file.write(bytes(8 * count))  # on a full disk this fails, where the map would crash
                with self._index.open("a") as index:
                    index.write(f"{start} {key}\n")
            except OSError:
                return _private_cells(count)  # serving matters more than counting
            self._used += count
            self._blocks[key] = self._cells[start : start + count]
        return self._blocks[key]


class UnsharedMetrics(SharedMetrics):
    """Cells that no scrape reads, for a candidate, whose counts must not mix with the current version's."""

    def __init__(self) -> None:
        pass

    def cells(self, name: str, label_sets: Sequence[dict[str, str]], size: int = 1) -> "memoryview[float]":
        return _private_cells(size * len(label_sets))


def _private_cells(count: int) -> "memoryview[float]":
    return memoryview(np.zeros(count).data)


def read_shared_metrics(folder: Path) -> Iterator[tuple[int, list[Entry]]]:
    """The process id and the entries of every worker that has ever written here."""
    for index in folder.glob("*.index"):
        lines = [line.split(" ", 1) for line in index.read_text().split("\n")[:-1]]
        blocks: list[tuple] = [(int(start), *json.loads(key)) for start, key in lines]
        used = max((start + size * len(label_sets) for start, _, label_sets, size in blocks), default=0)
        cells = np.fromfile(index.with_suffix(".cells"), count=used)
        entries = [
            Entry(name, labels, cells[start + i * size : start + (i + 1) * size])
            for start, name, label_sets, size in blocks
            for i, labels in enumerate(label_sets)
        ]
        yield int(index.name.split("-")[0]), entries
