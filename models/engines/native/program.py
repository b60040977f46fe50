"""Turn lazy values into loops: what is stored, in which layout, and along which axis vectors run."""

import math
from dataclasses import replace

import numpy as np

from flowgauge.models.engines.engine import Unsupported
from flowgauge.models.engines.native.loops import neutral
from flowgauge.models.engines.native.memory import Memory
from flowgauge.models.engines.native.steps import spans, write_steps
from flowgauge.models.engines.native.values import WHOLE, Value, constant, where, without_repeats

RECOMPUTED = 2  # operations; a value with more is stored if it is needed twice
MAX_PARTS = 200  # and with this many in any case, since it is walked by recursion
# Estimates: past these, the weights leave the cache and compiling is slow, so ONNX Runtime stays.
MAX_TERMS_PER_ROW, MAX_LOOPS = 3_000_000, 600


class Program:
    """`lanes` is the length of a vector, and `block` the number of rows."""

    def __init__(self, lanes: int, block: int) -> None:
        self.lanes, self.block, self.memory = lanes, block, Memory()
        self.loops: list[str] = []
        self.terms = 0  # of all the loops' sums, as a measure of the work
        self._copies: dict[tuple, Value] = {}

    def settled(self, value: Value, users: int) -> Value:
        """The value as that many operators should get it."""
        if 0 in value.shape:
            return constant(np.empty(value.shape, value.dtype))
        operations = sum(part.is_computed for part in value.parts())
        return self.stored(value) if operations > (RECOMPUTED if users > 1 else MAX_PARTS) else value

    def loaded(self, value: Value) -> Value:
        return self.stored(value) if value.is_computed else value

    def broadcast(self, *values: Value) -> list[Value]:
        """A value is computed before it is repeated."""
        shape = np.broadcast_shapes(*(value.shape for value in values))
        size = math.prod(shape)
        return [(self.loaded(one) if math.prod(one.shape) < size else one).to_shape(shape) for one in values]

    def stored(self, value: Value) -> Value:
        """As plain places in the scratch memory."""
        if value.operation == "load" and not value.operands:
            return value
        return self.copied(value)

    def copied(self, value: Value, along: int | None = None) -> Value:
        """In new memory, where the cells of the axis `along` are side by side."""
        if along is None:
            along = min(range(len(value.shape)), key=lambda axis: self._cost(value, axis))
        return self._loop("add", value.moved(lambda cells: cells[..., None]), along)[0]

    def looked_up(self, table: Value, index: Value, axis: int) -> tuple[Value, Value]:
        """The table's first entry along `axis`, and the offsets from there, which never leave the table."""
        table = self.memory.keep(table.cells) if table.operation == "constant" else self.stored(table)
        if len(steps := np.unique(np.diff(table.cells, axis=axis))) > 1:
            return self.looked_up(self.copied(table), index, axis)
        offsets = index.clip(0, table.shape[axis] - 1) * int(steps.sum())
        return table.moved(lambda cells: cells.take([0], axis)), self.stored(offsets)

    def reduced(self, operation: str, value: Value, axis: int) -> Value:
        if 0 in value.shape:
            shape = tuple(np.delete(value.shape, axis))
            return constant(np.full(shape, neutral(operation, value.dtype), value.dtype))
        self.terms += math.prod(value.shape)
        if self.terms > MAX_TERMS_PER_ROW * self.block or len(self.loops) > MAX_LOOPS:
            raise Unsupported("so large a graph")
        value = value.moved(lambda cells: np.moveaxis(cells, axis, -1))
        *others, last = (self._cost(value, along) for along in range(len(value.shape)))
        length = value.shape[-1]
        # Vectors along the reduced axis leave their lanes to be combined, one by one.
        if length > self.lanes and last + 2 * self.lanes * math.prod(value.shape[:-1]) < min(others):
            vectors = spans(length, self.lanes)
            partial = value.moved(lambda cells: cells[..., vectors.T])
            if length % self.lanes:
                is_new = vectors >= np.arange(0, length, self.lanes)[:, None]
                partial = where(constant(is_new.T.astype(WHOLE)), partial, neutral(operation, value.dtype))
            return self.reduced(operation, self._loop(operation, partial, len(others))[0], -1)
        return self._loop(operation, value, int(np.argmin(others)))[0]

    def top(self, value: Value, count: int, axis: int) -> list[Value]:
        """The `count` largest cells along the axis, falling, and their places."""
        value = value.moved(lambda cells: np.moveaxis(cells, axis, -1))
        along = min(range(len(value.shape) - 1), key=lambda each: self._cost(value, each))
        found = self._loop("top", value, along, count)
        return [
            replace(kind[0], cells=np.stack([each.cells for each in kind], axis))
            for kind in (found[:count], found[count:])
        ]

    def _cost(self, value: Value, along: int) -> float:
        """Roughly the instructions that it takes with vectors along that axis."""
        size, length = math.prod(value.shape), value.shape[along]
        vectors = size // length * math.ceil(length / self.lanes)
        cost = 0.0
        for part in value.parts():
            if part.operation != "load" or (strides := self._strides(part, along)) == {1}:
                cost += vectors
            elif strides <= {0}:
                cost += 1.1 * vectors
            else:
                cost += vectors + 2 * (size if part.operands else without_repeats(part.cells).size)
        return cost

    def _strides(self, load: Value, along: int) -> set[int]:
        """The least and the greatest distance between the places of neighbouring lanes."""
        vectors = spans(load.shape[along], self.lanes)

        def strides(cells: np.ndarray) -> np.ndarray:
            lines = np.moveaxis(cells, along, -1)
            return np.diff(
                lines[tuple(slice(None if step else 1) for step in lines.strides[:-1])][..., vectors]
            )

        if any(strides(offset.cells).any() for offset in load.operands):
            return {-1}
        own = strides(load.cells)
        return {int(own.min()), int(own.max())} if own.size else set()

    def _laid_out(self, leaf: Value, along: int) -> Value:
        """A small operand that is read many times, with that axis's cells side by side."""
        if leaf.operation == "constant" or leaf.operands or self._strides(leaf, along) in ({1}, {0}, set()):
            return leaf
        if (distinct := without_repeats(leaf.cells)).size == leaf.cells.size:
            return leaf
        if (key := (leaf.dtype, along, distinct.shape, distinct.tobytes())) not in self._copies:
            self._copies[key] = self.copied(replace(leaf, cells=distinct), along)
        return self._copies[key].to_shape(leaf.shape)

    def _loop(self, operation: str, value: Value, along: int, count: int = 1) -> list[Value]:
        """Reduces the last axis, with vectors along another."""
        value = value.with_leaves(lambda leaf: self._laid_out(leaf, along))
        value = value.moved(lambda cells: np.moveaxis(cells, along, -2))
        dtypes = [value.dtype] * count + [WHOLE] * count * (operation == "top")
        results = [self.memory.reserve(dtype, value.shape[:-1]) for dtype in dtypes]
        self.loops.append(write_steps(operation, value, results, self.lanes, self.memory))
        return [result.moved(lambda cells: np.moveaxis(cells, -1, along)) for result in results]
