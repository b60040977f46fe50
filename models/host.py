"""What the machine has, and passes over large arrays, which beside a GPU use its idle cores."""

import ctypes
import sys
from typing import Any

import joblib
import numpy as np

WORTH_SORTING = 128  # from this many values, a search in order timed quicker on the benchmarks' machine
THREADS_SEARCH_FROM, THREADS_ADD_FROM = 1024, 2**18  # values that take one core some tens of microseconds


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU quota."""
    return joblib.cpu_count()


def has_cuda_driver() -> bool:
    """Without one torch would find no GPU, and it takes seconds to ask."""
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    except OSError:
        return False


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
