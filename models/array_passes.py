"""Passes over large arrays, which beside a GPU use the host's idle cores."""

import sys
from typing import Any

import numpy as np

WORTH_SORTING = 128  # from this many values, a search in order timed quicker on the benchmarks' machine
THREADS_SEARCH_FROM, THREADS_ADD_FROM = 1024, 2**18  # values that take one core some tens of microseconds


def all_finite(rows: np.ndarray) -> bool:
    if (
        rows.size >= THREADS_ADD_FROM
        and (tensor := _beside_gpu(rows)) is not None
        and tensor.sum().isfinite()
    ):
        return True
    return bool(np.count_nonzero(np.isfinite(rows)) == rows.size)  # quicker than `all` on a few rows


def count_below(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of `values`, how many of `ordered` are less."""
    if len(values) < WORTH_SORTING:
        return ordered.searchsorted(values)
    if len(values) >= THREADS_SEARCH_FROM and (tensor := _beside_gpu(values)) is not None:
        torch = sys.modules["torch"]
        return torch.searchsorted(torch.from_numpy(ordered), tensor).numpy()
    order, counts = values.argsort(), np.empty(len(values), np.intp)
    counts[order] = ordered.searchsorted(values[order])
    return counts


def _beside_gpu(array: np.ndarray) -> Any:
    """The array as a tensor, if a GPU is in use. Elsewhere torch's threads would fight with the engine's."""
    torch = sys.modules.get("torch")  # the client does without it
    return torch.from_numpy(array) if torch and torch.cuda.is_initialized() and array.flags.carray else None
