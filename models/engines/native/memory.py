"""The two blocks of memory that a compiled graph uses: its constants, and one call's scratch."""

import math

import numpy as np

from flowgauge.models.engines.native.values import Value

ALIGNMENT = 64  # bytes: a cache line, and the longest vector


def aligned(size: int) -> np.ndarray:
    """That many bytes of zeros, starting at a cache line."""
    room = np.zeros(size + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size]


class Memory:
    def __init__(self) -> None:
        self.sizes = {"constants": 0, "scratch": 0}
        self._constants: dict[bytes, int] = {}

    def reserve(self, dtype: np.dtype, shape: tuple[int, ...]) -> Value:
        return _places(dtype, shape, "scratch", self._take("scratch", math.prod(shape) * dtype.itemsize))

    def keep(self, cells: np.ndarray) -> Value:
        if (content := cells.tobytes()) not in self._constants:
            self._constants[content] = self._take("constants", len(content))
        return _places(cells.dtype, cells.shape, "constants", self._constants[content])

    def constants(self) -> np.ndarray:
        block = aligned(self.sizes["constants"])
        for content, start in self._constants.items():
            block[start : start + len(content)] = np.frombuffer(content, np.uint8)
        return block

    def _take(self, memory: str, size: int) -> int:
        start = self.sizes[memory]
        self.sizes[memory] += size + -size % ALIGNMENT
        return start


def _places(dtype: np.dtype, shape: tuple[int, ...], memory: str, start: int) -> Value:
    first = start // dtype.itemsize
    cells = np.arange(first, first + math.prod(shape), dtype=np.int32).reshape(shape)
    return Value("load", dtype, cells=cells, memory=memory)
