"""A tensor that is not computed yet: arithmetic, cell by cell, on constants and on places in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

Move = Callable[[np.ndarray], np.ndarray]
FLOAT, DOUBLE, WHOLE = np.dtype("float32"), np.dtype("float64"), np.dtype("int32")  # flags are whole, too
COMPARISONS = ("equal", "less", "at_most")


@dataclass(frozen=True, eq=False)
class Value:
    """A "constant" has its numbers as `cells`. A "load" has the place of each number in `memory`, to which
    its operand, if it has one, adds an offset. Any other `operation` has operands of its own shape."""

    operation: str
    dtype: np.dtype
    operands: tuple["Value", ...] = ()
    cells: np.ndarray = field(default_factory=lambda: np.empty(0))
    memory: str = "scratch"

    @property
    def is_computed(self) -> bool:
        return self.operation not in ("constant", "load")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operands[0].shape if self.is_computed else self.cells.shape

    def parts(self) -> Iterator["Value"]:
        """Itself and all that it is computed from, each once."""
        seen, pending = {self}, [self]
        while pending:
            yield (part := pending.pop())
            if part.is_computed:
                pending += [operand for operand in dict.fromkeys(part.operands) if operand not in seen]
                seen.update(part.operands)

    def with_leaves(self, change: Callable[["Value"], "Value"]) -> "Value":
        @cache
        def visit(part: Value) -> Value:
            return (
                replace(part, operands=tuple(map(visit, part.operands))) if part.is_computed else change(part)
            )

        return visit(self)

    def moved(self, move: Move) -> "Value":
        """Reshaping, slicing or repeating cells costs nothing: numpy does it to their places."""

        def change(leaf: Value) -> Value:
            return replace(leaf, cells=move(leaf.cells), operands=tuple(map(change, leaf.operands)))

        return self.with_leaves(change)

    def to_shape(self, shape: tuple[int, ...]) -> "Value":
        return self if self.shape == shape else self.moved(lambda cells: np.broadcast_to(cells, shape))

    def to(self, dtype: np.dtype) -> "Value":
        if self.operation == "constant":
            return replace(self, dtype=dtype, cells=self.cells.astype(dtype, copy=False))
        return self if dtype == self.dtype else Value("cast", dtype, (self,))

    def __add__(self, other: "Value | float") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return apply("subtract", self, other)

    def __mul__(self, other: "Value | float") -> "Value":
        return apply("multiply", self, other)

    def clip(self, low: "Value | float", high: "Value | float") -> "Value":
        return apply("min", apply("max", self, low), high)


def constant(cells: np.ndarray) -> Value:
    return Value("constant", cells.dtype, cells=cells)


def apply(operation: str, *operands: Value | float) -> Value:
    """Plain numbers take the type of the first value, and all operands are broadcast."""
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
    values = [each if isinstance(each, Value) else constant(np.array(each, dtype)) for each in operands]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    dtype = WHOLE if operation in COMPARISONS else dtype
    return Value(operation, dtype, tuple(value.to_shape(shape) for value in values))


def where(flag: Value, chosen: Value | float, other: Value | float) -> Value:
    return apply("choose", chosen, other, flag)


def without_repeats(cells: np.ndarray) -> np.ndarray:
    """With each axis along which nothing changes cut to one cell."""
    cells = cells[tuple(slice(None if stride else 1) for stride in cells.strides)]
    for axis in range(cells.ndim):
        if (cells == (first := cells.take([0], axis))).all():
            cells = first
    return cells
