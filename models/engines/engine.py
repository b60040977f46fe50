"""What every engine is, and the test of whether two agree."""

import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Run = Callable[[Any], list[np.ndarray]]
TOLERANCE = 1e-4


class Unsupported(Exception):
    """An engine has no use for this graph, which is no fault."""


@dataclass(frozen=True)
class Engine:
    name: str
    run: Run
    cpu_rows: int = 0  # a GPU's engine leaves batches up to this size to the CPU
    choose: Callable[[int], "Engine"] | None = None  # of one that hands its work to others, by its size

    def for_job(self, rows: int) -> "Engine":
        """The engine for that many rows in all, which may then come in smaller batches."""
        return self if self.choose is None else self.choose(rows)


def agree(found: list[np.ndarray], wanted: list[np.ndarray], share: float = 1.0) -> bool:
    """Whether at least `share` of the rows match, relative to each value plus its column's usual size."""
    matching = np.ones(len(wanted[0]), dtype=bool)
    for ours, theirs in zip(found, wanted, strict=True):
        if ours.shape != theirs.shape:
            return False
        ours, theirs = (array.reshape(len(array), -1).astype(np.float64) for array in (ours, theirs))
        size = np.abs(np.nan_to_num(theirs))
        close = np.abs(ours - theirs) <= TOLERANCE * (1 + size + np.median(size, axis=0))
        matching &= (close | (np.isnan(ours) & np.isnan(theirs))).all(1)
    return bool(matching.mean() >= share)


def apart(run: Run, example: np.ndarray) -> list[np.ndarray]:
    """The outputs for the first row alone and then for the others, which shows if any batch size works."""
    return [np.concatenate(pair) for pair in zip(run(example[:1]), run(example[1:]), strict=True)]


def seconds(run: Run, rows: np.ndarray, timer: Callable[[], float] = time.perf_counter) -> float:
    return min(timeit.repeat(partial(run, rows), number=1, timer=timer))
