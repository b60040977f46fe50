"""Write a frozen graph of plain operations as ONNX, node for node.

A table's model has hundreds of small operations, and sampling unrolls into thousands. torch's exporter takes
a millisecond over each, longer than a small table takes to train. It converts graphs with other operations.
"""

from functools import partialmethod, reduce
from typing import Any, NamedTuple

import onnx
import torch
from onnx.helper import make_graph, make_model_gen_version, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

_TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.int64: onnx.TensorProto.INT64,
    torch.bool: onnx.TensorProto.BOOL,
}
_ELEMENTWISE = {
    **{name.lower(): name for name in ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sign", "Round", "Floor")},
    **{name.lower(): name for name in ("Exp", "Log", "Sqrt", "Erf", "Tanh", "Sigmoid", "Relu", "MatMul")},
    **{"minimum": "Min", "maximum": "Max", "__and__": "And", "__or__": "Or", "bitwise_not": "Not"},
}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_REDUCTIONS = {
    "sum": "ReduceSum",
    "mean": "ReduceMean",
    "amin": "ReduceMin",
    "amax": "ReduceMax",
    "logsumexp": "ReduceLogSumExp",
}
_SCALAR_TYPES = {4: torch.int64, 6: torch.float32, 7: torch.float64, 11: torch.bool}  # TorchScript's codes
_END = 2**63 - 1


class _Value(NamedTuple):
    """A tensor that depends on the input. All else is a constant."""

    name: str
    dtype: torch.dtype


def translate(graph: torch.Graph, example: torch.Tensor, opset: int) -> bytes | None:
    """`graph` was traced on `example`. None if it has an operation, or a form of one, that is not here."""
    writer = _Writer()
    known: dict[int, Any] = {list(graph.inputs())[-1].unique(): _Value("rows", example.dtype)}
    try:
        for node in graph.nodes():
            # By number, since each of torch's iterators ends in a slow C++ exception.
            kind, outputs = node.kind(), [node.outputsAt(at) for at in range(node.outputsSize())]
            arguments = [known[node.inputsAt(at).unique()] for at in range(node.inputsSize())]
            if kind == "prim::Constant":
                results: list[Any] = [outputs[0].toIValue()]
            elif kind in ("prim::ListConstruct", "prim::TupleConstruct"):
                results = [arguments]
            elif kind == "prim::ListUnpack":
                results = arguments[0]
            else:
                result: Any = writer.write(kind.removeprefix("aten::"), arguments)
                results = result if len(outputs) > 1 else [result]
            known.update(zip((value.unique() for value in outputs), results, strict=True))
        outputs = known[next(graph.outputs()).unique()]
        made = make_graph(
            writer.nodes,
            "main_graph",
            [make_tensor_value_info("rows", _TYPES[example.dtype], ["count", *example.shape[1:]])],
            [make_tensor_value_info(value.name, _TYPES[value.dtype], None) for value in outputs],
        )
    except (KeyError, TypeError, AttributeError):
        return None
    return make_model_gen_version(made, opset_imports=[make_opsetid("", opset)]).SerializeToString()


class _Writer:
    """Each `_aten_` method takes the arguments of the operation that it is named after."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.dtype = torch.float32  # of the result that is being written
        self._small: dict[tuple[str, torch.dtype], str] = {}

    def write(self, name: str, arguments: list[Any]) -> _Value | list[_Value]:
        if name in ("add", "sub") and arguments.pop() != 1:
            raise TypeError("a scaled sum")
        if name == "matmul" and _is_diagonal(arguments[1]):  # such as the metric of an embedding
            name, arguments = "mul", [arguments[0], arguments[1].diagonal()]
        if name in _ELEMENTWISE:
            # Only a division makes fractions of whole numbers in these graphs.
            self.dtype = _promoted([*arguments, 1.0] if name == "div" else arguments)
            return self._node(_ELEMENTWISE[name], *map(self._operand, arguments))
        if name in _COMPARISONS:
            self.dtype = _promoted(arguments)
            return _Value(self._node(_COMPARISONS[name], *map(self._operand, arguments)).name, torch.bool)
        if name in _REDUCTIONS:
            x, axes, keeps = arguments[:3]
            self.dtype = _promoted([x, 1])  # flags add up to whole numbers
            return self._node(_REDUCTIONS[name], self._operand(x), self._whole(axes), keepdims=int(keeps))
        self.dtype = _promoted(arguments[0] if name == "cat" else arguments[:1])
        return getattr(self, f"_aten_{name}")(*arguments)

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> _Value:
        name = f"v{len(self.nodes)}"
        self.nodes.append(make_node(kind, inputs, [name], **attributes))
        return _Value(name, self.dtype)

    def _nodes(self, kind: str, inputs: tuple[str, ...], outputs: int, **attributes: Any) -> list[_Value]:
        names = [f"v{len(self.nodes)}.{part}" for part in range(outputs)]
        self.nodes.append(make_node(kind, inputs, names, **attributes))
        return [_Value(name, self.dtype) for name in names]

    def _operand(self, value: Any, dtype: torch.dtype | None = None) -> str:
        dtype = dtype or self.dtype
        if isinstance(value, _Value):
            return (value if value.dtype == dtype else self._node("Cast", value.name, to=_TYPES[dtype])).name
        if isinstance(value, torch.Tensor) and value.dim():
            return self._node("Constant", value=from_array(value.to(dtype).numpy())).name
        value = value.item() if isinstance(value, torch.Tensor) else value
        if (key := (repr(value), dtype)) not in self._small:
            tensor = torch.tensor(value, dtype=dtype)
            self._small[key] = self._node("Constant", value=from_array(tensor.numpy())).name
        return self._small[key]

    def _whole(self, value: Any) -> str:
        return self._operand(value, torch.int64)

    def _aten_to(self, x: _Value, code: int, *_: Any) -> _Value:
        return _Value(self._operand(x, _SCALAR_TYPES[code]), _SCALAR_TYPES[code])

    def _aten_rsub(self, x: _Value, other: Any, alpha: int) -> Any:
        return self.write("sub", [other, x, alpha])

    def _aten_isnan(self, x: _Value) -> _Value:
        return _Value(self._node("IsNaN", x.name).name, torch.bool)

    def _aten_where(self, condition: Any, x: Any, y: Any) -> _Value:
        self.dtype = _promoted([x, y])
        return self._node("Where", self._operand(condition, torch.bool), self._operand(x), self._operand(y))

    def _aten_clamp(self, x: _Value, low: Any, high: Any) -> _Value:
        self.dtype = _promoted([one for one in (x, low, high) if one is not None])
        if not any(isinstance(bound, _Value | torch.Tensor) for bound in (low, high)):
            return self._node("Clip", *("" if one is None else self._operand(one) for one in (x, low, high)))
        x = x if low is None else self._node("Max", self._operand(x), self._operand(low))
        return x if high is None else self._node("Min", self._operand(x), self._operand(high))

    def _aten_linear(self, x: _Value, weight: Any, bias: Any) -> _Value:
        return self._node(
            "Gemm", *(self._operand(one) for one in (x, weight, bias) if one is not None), transB=1
        )

    def _aten_addmm(self, bias: Any, x: _Value, weight: Any, beta: float, alpha: float) -> _Value:
        return self._node(
            "Gemm", *map(self._operand, (x, weight, bias)), alpha=float(alpha), beta=float(beta)
        )

    def _aten_argmax(self, x: _Value, axis: int, keeps: bool) -> _Value:
        return _Value(self._node("ArgMax", x.name, axis=axis, keepdims=int(keeps)).name, torch.int64)

    def _aten_topk(self, x: _Value, count: int, axis: int, largest: bool, _: bool) -> list[_Value]:
        inputs = x.name, self._whole([count])
        values, places = self._nodes("TopK", inputs, 2, axis=axis, largest=int(largest))
        return [values, _Value(places.name, torch.int64)]

    def _aten_zeros_like(self, x: _Value, code: int | None, *_: Any, fill: int = 0) -> _Value:
        self.dtype = x.dtype if code is None else _SCALAR_TYPES[code]
        cell = from_array(torch.full((1,), fill, dtype=self.dtype).numpy())
        return self._node("ConstantOfShape", self._node("Shape", x.name).name, value=cell)

    _aten_ones_like = partialmethod(_aten_zeros_like, fill=1)

    def _aten_t(self, x: _Value) -> _Value:
        return self._node("Transpose", x.name, perm=[1, 0])

    def _aten_view(self, x: _Value, shape: list[int]) -> _Value:
        return self._node("Reshape", x.name, self._whole(shape))

    _aten_reshape = _aten_view

    def _aten_flatten(self, x: _Value, start: int, end: int) -> _Value:
        if (start, end) != (1, -1):
            raise TypeError("other axes than all after the first")
        return self._node("Flatten", x.name)

    def _aten_unsqueeze(self, x: _Value, axis: int) -> _Value:
        return self._node("Unsqueeze", x.name, self._whole([axis]))

    def _aten_repeat(self, x: _Value, counts: list[int]) -> _Value:
        return self._node("Tile", x.name, self._whole(counts))

    def _aten_cat(self, parts: list[Any], axis: int) -> _Value:
        return self._node("Concat", *map(self._operand, parts), axis=axis)

    def _aten_split_with_sizes(self, x: _Value, sizes: list[int], axis: int) -> list[_Value]:
        return self._nodes("Split", (x.name, self._whole(sizes)), len(sizes), axis=axis)

    def _aten_slice(self, x: _Value, axis: int, start: int, end: int, step: int) -> _Value:
        if (start, end, step) == (0, _END, 1):
            return x
        return self._node("Slice", x.name, *(self._whole([bound]) for bound in (start, end, axis, step)))

    def _aten_flip(self, x: _Value, axes: list[int]) -> _Value:
        for axis in axes:
            x = self._aten_slice(x, axis, -1, -_END, -1)
        return x

    def _aten_index_select(self, x: Any, axis: int, indices: Any) -> _Value:
        return self._node("Gather", self._operand(x), self._whole(indices), axis=axis)

    _aten_select = _aten_index_select

    def _aten_embedding(self, table: Any, indices: _Value, *_: Any) -> _Value:
        return self._aten_index_select(table, 0, indices)

    def _aten_index(self, x: Any, indices: list[Any]) -> _Value:
        if any(index is not None for index in indices[:-1]):
            raise TypeError("an index along several axes")
        return self._aten_index_select(x, len(indices) - 1, indices[-1])

    def _aten_gather(self, x: Any, axis: int, indices: Any, _: bool) -> _Value:
        return self._node("GatherElements", self._operand(x), self._whole(indices), axis=axis)


def _is_diagonal(matrix: Any) -> bool:
    """Only of float32. Doubles may be a row's own cells, whose NaN must spoil every sum, as in torch."""
    is_square = isinstance(matrix, torch.Tensor) and matrix.shape == (len(matrix),) * 2
    return is_square and matrix.dtype == torch.float32 and torch.equal(matrix, matrix.diagonal().diag())


def _promoted(operands: list[Any]) -> torch.dtype:
    """The type in which torch would combine them."""
    kinds = [torch.empty(1, dtype=one.dtype) if isinstance(one, _Value) else one for one in operands]
    return reduce(lambda a, b: torch.empty(1, dtype=torch.result_type(a, b)), kinds).dtype
