"""Read an ONNX graph, with a fixed number of rows, into a program."""

import math
from collections import Counter
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx.helper import get_attribute_value, tensor_dtype_to_np_dtype
from onnx.numpy_helper import to_array

from flowgauge.models.engines.engine import Unsupported
from flowgauge.models.engines.native.functions import exp, log, sin
from flowgauge.models.engines.native.program import Program
from flowgauge.models.engines.native.values import DOUBLE, FLOAT, WHOLE, Value, apply, constant, where

_ARITHMETIC = {
    **{"Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"},
    **{"Max": "max", "Min": "min", "And": "min", "Or": "max"},
    **{"Equal": "equal", "Less": "less", "LessOrEqual": "at_most"},
}
_CELL_BY_CELL: dict[str, Any] = {
    "Abs": lambda x: apply("abs", x),
    "Floor": lambda x: apply("floor", x),
    "Round": lambda x: apply("round", x),
    "Sin": sin,
    "Sqrt": lambda x: apply("sqrt", x),
    "Exp": exp,
    "Log": log,
    "Neg": lambda x: x * -1,
    "Reciprocal": lambda x: apply("divide", 1, x),
    "Softplus": lambda x: apply("max", x, 0) + log(exp(apply("abs", x) * -1) + 1),
    "Relu": lambda x: apply("max", x, 0),
    "Sigmoid": lambda x: apply("divide", 1, exp(x * -1) + 1),
    "Tanh": lambda x: apply("divide", -2, exp(x * 2) + 1) + 1,
    "Sign": lambda x: (apply("less", 0, x) - apply("less", x, 0)).to(x.dtype),
    "Greater": lambda x, y: apply("less", y, x),
    "GreaterOrEqual": lambda x, y: apply("at_most", y, x),
    "Not": lambda x: apply("equal", x, 0),
    "IsNaN": lambda x: apply("equal", apply("equal", x, x), 0),
    "Where": where,
    "Identity": lambda x: x,
}
_ON_SHAPES = ("Concat", "Mul", "Equal", "Where")  # with which torch's exporter works out a shape


def read(graph: onnx.GraphProto, rows: Value, program: Program) -> list[Value]:
    """The graph's outputs."""
    operators = _Operators(program)
    known = {tensor.name: _constant(to_array(tensor)) for tensor in graph.initializer} | {"rows": rows}
    users = Counter(name for node in graph.node for name in set(node.input))
    for node in graph.node:
        attributes = {each.name: get_attribute_value(each) for each in node.attribute}
        inputs = {name: known[name] for name in node.input if name}
        if node.op_type in _ON_SHAPES and all(each.operation == "constant" for each in inputs.values()):
            made = _worked_out(node, inputs)
        else:
            made = operators.apply(node.op_type, [inputs.get(name) for name in node.input], attributes)
        for name, value in zip(node.output, made if isinstance(made, list) else [made], strict=True):
            known[name] = program.settled(value, users[name])
    return [known[output.name] for output in graph.output]


def _worked_out(node: onnx.NodeProto, constants: dict[str, Value]) -> Value:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    results: Any = ReferenceEvaluator(node).run(None, {name: each.cells for name, each in constants.items()})
    return _constant(results[0])


def _constant(cells: np.ndarray) -> Value:
    """Whole numbers are places and sizes. Only the open end of a slice is too large for 32 bits."""
    if cells.dtype.kind != "f":
        cells = cells.astype(np.int64).clip(-(2**31) + 1, 2**31 - 1).astype(WHOLE)
    return constant(np.asarray(cells))


def _numbers(value: Value) -> list[int]:
    if value.operation != "constant":
        raise Unsupported("a shape that depends on the rows")
    return value.cells.ravel().tolist()


class _Operators:
    """Each method takes the inputs and the attributes of the ONNX operator that it is named after."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def apply(self, kind: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        if kind in _ARITHMETIC:
            return reduce(lambda x, y: apply(_ARITHMETIC[kind], x, y), self.program.broadcast(*inputs))
        if kind in _CELL_BY_CELL:
            return _CELL_BY_CELL[kind](*self.program.broadcast(*inputs))
        if not hasattr(self, f"_{kind.lower()}"):
            raise Unsupported(kind)
        return getattr(self, f"_{kind.lower()}")(*inputs, **attributes)

    def _constant(self, value: onnx.TensorProto) -> Value:
        return _constant(to_array(value))

    def _shape(self, x: Value) -> Value:
        return _constant(np.array(x.shape))

    def _constantofshape(self, shape: Value, value: onnx.TensorProto) -> Value:
        return _constant(to_array(value).reshape(())).to_shape(tuple(_numbers(shape)))

    def _cast(self, x: Value, to: int) -> Value:
        dtype = tensor_dtype_to_np_dtype(to)
        if dtype.kind == "b":
            return _CELL_BY_CELL["Not"](apply("equal", x, 0))
        return x.to(dtype if dtype in (FLOAT, DOUBLE) else WHOLE)

    def _clip(self, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
        x = x if low is None else apply("max", x, low)
        return x if high is None else apply("min", x, high)

    def _pow(self, x: Value, exponent: Value) -> Value:
        (count,) = _numbers(exponent)
        if count < 1 or count % 1:
            raise Unsupported("a power that is not a product")
        return reduce(lambda product, _: product * x, range(int(count) - 1), x)

    def _reshape(self, x: Value, shape: Value, allowzero: int = 0) -> Value:
        sizes = [size or x.shape[axis] for axis, size in enumerate(_numbers(shape))]
        return x.moved(lambda cells: cells.reshape(sizes))

    def _flatten(self, x: Value, axis: int = 1) -> Value:
        return x.moved(lambda cells: cells.reshape(math.prod(x.shape[:axis]), -1))

    def _unsqueeze(self, x: Value, axes: Value) -> Value:
        return x.moved(lambda cells: np.expand_dims(cells, _numbers(axes)))

    def _squeeze(self, x: Value, axes: Value) -> Value:
        return x.moved(lambda cells: cells.squeeze(tuple(_numbers(axes))))

    def _expand(self, x: Value, shape: Value) -> Value:
        return self.program.loaded(x).to_shape(np.broadcast_shapes(x.shape, tuple(_numbers(shape))))

    def _transpose(self, x: Value, perm: list[int]) -> Value:
        return x.moved(lambda cells: cells.transpose(perm))

    def _tile(self, x: Value, counts: Value) -> Value:
        return self.program.loaded(x).moved(lambda cells: np.tile(cells, _numbers(counts)))

    def _slice(self, x: Value, *bounds: Value) -> Value:
        index = [slice(None)] * len(x.shape)
        for start, end, axis, *step in zip(*map(_numbers, bounds), strict=True):
            index[axis] = slice(start, end, *step)
        return x.moved(lambda cells: cells[tuple(index)])

    def _split(self, x: Value, sizes: Value, axis: int) -> list[Value]:
        bounds = pairwise([0, *accumulate(_numbers(sizes))])
        return [self._gather(x, _constant(np.arange(*pair)), axis) for pair in bounds]

    def _concat(self, *parts: Value, axis: int) -> Value:
        stored = [self.program.stored(part) for part in parts if math.prod(part.shape)]
        return replace(stored[0], cells=np.concatenate([part.cells for part in stored], axis))

    def _pad(self, x: Value, widths: Value, fill: Value | None = None, mode: bytes = b"constant") -> Value:
        if mode != b"constant" or (fill is not None and _numbers(fill) != [0]):
            raise Unsupported("padding with other cells than zeros")
        sides = np.reshape(_numbers(widths), (2, -1)).T
        cells, zero = self.program.stored(x), self.program.stored(constant(np.zeros(1, x.dtype)))
        return cells.moved(lambda places: np.pad(places, sides, constant_values=zero.cells[0]))

    def _gather(self, x: Value, index: Value, axis: int = 0) -> Value:
        if index.operation == "constant":
            return x.moved(lambda cells: cells.take(index.cells, axis))
        axis %= len(x.shape)
        first, offsets = self.program.looked_up(x, index, axis)
        starts = first.cells.take(np.zeros(index.shape, int), axis)
        after = (1,) * (len(x.shape) - axis - 1)
        offsets = offsets.moved(lambda cells: cells.reshape(index.shape + after)).to_shape(starts.shape)
        return replace(first, cells=starts, operands=(offsets,))

    def _gatherelements(self, x: Value, index: Value, axis: int = 0) -> Value:
        first, offsets = self.program.looked_up(x, index, axis)
        starts = np.broadcast_to(first.cells[tuple(map(slice, index.shape))], index.shape)
        return self.program.stored(replace(first, cells=starts, operands=(offsets,)))

    def _matmul(self, x: Value, y: Value) -> Value:
        if len(y.shape) == 1:
            return self.program.reduced("add", apply("multiply", *self.program.broadcast(x, y)), -1)
        if len(x.shape) == 1:
            return self._matmul(y.moved(lambda cells: cells.mT), x)
        x, y = x.moved(lambda cells: cells[..., None]), y.moved(lambda cells: cells[..., None, :, :])
        return self.program.reduced("add", apply("multiply", *self.program.broadcast(x, y)), -2)

    def _gemm(
        self,
        x: Value,
        y: Value,
        bias: Value | None = None,
        alpha: float = 1,
        beta: float = 1,
        transB: int = 0,
    ) -> Value:
        product = self._matmul(x, y.moved(np.transpose) if transB else y)
        product = product if alpha == 1 else product * alpha
        return product if bias is None else product + (bias if beta == 1 else bias * beta)

    def _conv(self, x: Value, kernels: Value, group: int, **settings: list[int]) -> Value:
        """Only of each channel alone, and along the last axis."""
        is_plain = {*settings["strides"], *settings["dilations"]} == {1} and not any(settings["pads"])
        if not is_plain or not group == kernels.shape[0] == math.prod(kernels.shape[:-1]):
            raise Unsupported("a convolution")
        windows = self.program.copied(x).moved(
            lambda cells: sliding_window_view(cells, kernels.shape[-1], -1)
        )
        return self.program.reduced("add", windows * kernels, -1)

    def _reduce(self, operation: str, x: Value, axes: Value, keepdims: int) -> Value:
        places = [axis % len(x.shape) for axis in _numbers(axes)]
        for axis in sorted(places, reverse=True):
            x = self.program.reduced(operation, x, axis)
        return x.moved(lambda cells: np.expand_dims(cells, places)) if keepdims else x

    def _reducesum(self, x: Value, axes: Value, keepdims: int = 1) -> Value:
        return self._reduce("add", x, axes, keepdims)

    def _reducemin(self, x: Value, axes: Value, keepdims: int = 1) -> Value:
        return self._reduce("min", x, axes, keepdims)

    def _reducemax(self, x: Value, axes: Value, keepdims: int = 1) -> Value:
        return self._reduce("max", x, axes, keepdims)

    def _reducemean(self, x: Value, axes: Value, keepdims: int) -> Value:
        count = math.prod(x.shape[axis] for axis in _numbers(axes))
        return apply("divide", self._reducesum(x, axes, keepdims), count)

    def _reducelogsumexp(self, x: Value, axes: Value, keepdims: int) -> Value:
        most = float(np.finfo(x.dtype).max)  # an infinite top would leave NaN when it is taken off
        top = self._reducemax(x := self.program.settled(x, users=2), axes, 1).clip(-most, most)
        total = log(self._reducesum(exp(x - top), axes, keepdims))
        return total + top.moved(lambda cells: cells.reshape(total.shape))

    def _topk(self, x: Value, count: Value, axis: int, largest: int, sorted: int = 1) -> list[Value]:
        values, places = self.program.top(x if largest else x * -1, _numbers(count)[0], axis)
        return [values if largest else values * -1, places]

    def _argmax(self, x: Value, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
        places = self.program.top(x, 1, axis)[1]
        return places if keepdims else places.moved(lambda cells: cells.squeeze(axis))

    def _argmin(self, x: Value, **attributes: int) -> Value:
        return self._argmax(x * -1, **attributes)
