"""What the machine has."""

import ctypes
import sys

import joblib


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU quota."""
    return joblib.cpu_count()


def has_cuda_driver() -> bool:
    """Without one torch would find no GPU, and it takes seconds to ask."""
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    except OSError:
        return False
