"""Rewrites of an ONNX graph that undo the seams between layers, which ONNX Runtime leaves in.

On a few rows an operation's fixed cost outweighs its arithmetic, so their number sets the latency.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

Shape = list[int | str]
MAX_BYTES = 2**24  # a larger graph's time goes on its weights, which each rewrite would copy


def simplify(content: bytes) -> bytes:
    if len(content) > MAX_BYTES:
        return content
    model = onnx.load_from_string(content)
    for rewrite in (_skip_split_of_concat, _fold_into_product, _pool_row_sums):
        graph = _Graph(model)
        nodes = [new for node in model.graph.node for new in rewrite(node, graph) or [node]]
        kept = _in_use(nodes, {output.name for output in model.graph.output})
        del model.graph.node[:]
        model.graph.node.extend(kept)
    return model.SerializeToString()


class _Graph:
    """What is known of each value, by its name."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.makers = {name: node for node in model.graph.node for name in node.output}
        self.uses = Counter(name for node in model.graph.node for name in node.input)
        self.uses.update(output.name for output in model.graph.output)
        self.shapes: dict[str, Shape] = {
            value.name: [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim]
            for value in onnx.shape_inference.infer_shapes(model).graph.value_info
        }

    def maker(self, name: str, kind: str) -> NodeProto | None:
        node = self.makers.get(name)
        return node if node is not None and node.op_type == kind else None

    def width(self, name: str) -> int | None:
        """Its columns, if it is a matrix with a row for each of the graph's."""
        match self.shapes.get(name):
            case ["count", int(columns)] if columns:
                return columns
        return None

    def constant(self, name: str) -> np.ndarray | None:
        node = self.maker(name, "Constant")
        return None if node is None else to_array(node.attribute[0].t)

    def affine_steps(self, node: NodeProto) -> Iterator[tuple[NodeProto, np.ndarray]]:
        """The operations with a constant that end in `node`, last first, with at most one product."""
        kinds = {"Add", "Sub", "Mul", "MatMul"}
        while node.op_type in kinds and (operand := self.constant(node.input[1])) is not None:
            source, is_product = node.input[0], node.op_type == "MatMul"
            columns = self.width(source)
            if (
                columns is None
                or operand.ndim > 2
                or (operand.ndim < 2 if is_product else operand.size != columns)
            ):
                return
            yield node, operand
            if self.uses[source] > 1 or source not in self.makers:
                return
            node, kinds = self.makers[source], kinds - {"MatMul"} if is_product else kinds

    def terms(self, addition: NodeProto) -> Iterator[str]:
        """What it adds up, through the subtotals that nothing else needs."""
        pending = list(addition.input)
        while pending:
            name = pending.pop()
            if self.uses[name] == 1 and (subtotal := self.maker(name, "Add")):
                pending += subtotal.input
            else:
                yield name


def _skip_split_of_concat(node: NodeProto, graph: _Graph) -> list[NodeProto]:
    """A coupling joins the halves that the next one parts."""
    if node.op_type != "Split" or not (concat := graph.maker(node.input[0], "Concat")):
        return []
    widths = list(map(graph.width, concat.input))
    if None in widths or widths != list(map(graph.width, node.output)):
        return []
    return [make_node("Identity", [a], [b]) for a, b in zip(concat.input, node.output, strict=True)]


def _fold_into_product(node: NodeProto, graph: _Graph) -> list[NodeProto]:
    """A product with a matrix takes in the scalings and shifts of columns on either side of it."""
    steps = list(graph.affine_steps(node))
    if len(steps) < 2 or not (matrices := [operand for step, operand in steps if step.op_type == "MatMul"]):
        return []
    matrix, source = matrices[0], steps[-1][0].input[0]
    weight, bias = np.eye(matrix.shape[1]), np.zeros(matrix.shape[1])
    for step, operand in steps:
        if step.op_type == "MatMul":
            weight = operand @ weight
        elif step.op_type == "Mul":
            weight = operand.reshape(-1, 1) * weight
        else:
            bias += operand.ravel() @ (weight if step.op_type == "Add" else -weight)
    constants = [
        make_node("Constant", [], [f"{node.output[0]}/{name}"], value=from_array(value.astype(matrix.dtype)))
        for name, value in (("weight", weight), ("bias", bias))
    ]
    return [*constants, make_node("Gemm", [source, *(made.output[0] for made in constants)], node.output)]


def _pool_row_sums(node: NodeProto, graph: _Graph) -> list[NodeProto]:
    """Each layer sums its own log-slopes, and the flow adds up the sums: one sum does it all."""
    if node.op_type != "Add":
        return []
    sums, others = [], []
    for name in graph.terms(node):
        maker = graph.maker(name, "ReduceSum")
        if (
            maker
            and graph.uses[name] == 1
            and graph.width(maker.input[0])
            and graph.shapes.get(name) == ["count"]
        ):
            sums.append(maker)
        else:
            others.append(name)
    if len(sums) < 3:
        return []
    result = node.output[0]
    return [
        make_node("Concat", [maker.input[0] for maker in sums], [f"{result}/cells"], axis=1),
        make_node("ReduceSum", [f"{result}/cells", sums[0].input[1]], [f"{result}/sum"], keepdims=0),
        make_node("Sum", [f"{result}/sum", *others], [result]),
    ]


def _in_use(nodes: list[NodeProto], wanted: set[str]) -> list[NodeProto]:
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1]
