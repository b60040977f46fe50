"""Cut one reduction into the steps of a loop, each of which works on a few vectors at once."""

import math

import numpy as np

from flowgauge.models.engines.native.loops import write_loop
from flowgauge.models.engines.native.memory import Memory
from flowgauge.models.engines.native.values import DOUBLE, FLOAT, WHOLE, Value, without_repeats

# A processor needs about eight independent sums to keep busy. A vector of doubles takes two registers.
VECTORS_AT_ONCE = {FLOAT: 8, WHOLE: 8, DOUBLE: 4}


def spans(length: int, width: int) -> np.ndarray:
    """[spans, width] of the numbers under `length`. The last span overlaps the one before it."""
    width = min(width, length)
    return np.arange(0, length, width).clip(max=length - width)[:, None] + np.arange(width)


def write_steps(operation: str, value: Value, results: list[Value], lanes: int, memory: Memory) -> str:
    """The loop that reduces the last axis of `value` into `results`, with vectors along the axis before."""
    *outer_shape, length, terms = value.shape
    outer, vectors = math.prod(outer_shape), spans(length, lanes)
    at_once = 1 if terms == 1 or operation == "top" else VECTORS_AT_ONCE[value.dtype]
    is_weighted = (operation, value.operation) == ("add", "multiply") and bool(_weights(value))
    # Outer cells share their weights. Vectors side by side share a row that was looked up.
    across = vectors[spans(len(vectors), max(1, at_once // outer) if is_weighted else at_once)]
    down = spans(outer, at_once // across.shape[1])
    if is_weighted:  # sums with like numbers of zero weights go together
        down = np.argsort(_in_use(value).any(-2).sum(-1), axis=None, kind="stable")[down]
    shape = len(down) * len(across), down.shape[1] * across.shape[1], vectors.shape[1]

    def in_steps(cells: np.ndarray) -> np.ndarray:
        if not any(cells.strides):
            return np.broadcast_to(cells.flat[0], (*shape, cells.shape[-1]))
        return cells.reshape(outer, length, -1)[down[:, None, :, None, None], across[:, None]].reshape(
            *shape, -1
        )

    value = value.moved(in_steps)
    # About half of a masked layer's weights are zeros, at the start or the end of each sum. Doubles are not
    # skipped: they may be a row's own cells, whose NaN must spoil the sum as it does in torch.
    used = _in_use(value).any((1, 2)) if is_weighted and value.dtype == FLOAT else np.ones((1, terms), bool)
    bounds = np.stack([used.argmax(1), terms - used[:, ::-1].argmax(1)]).astype(WHOLE)
    targets = [result.moved(lambda cells: in_steps(cells[..., None])) for result in results]
    return write_loop(
        operation, value.with_leaves(lambda leaf: _packed(leaf, memory)), bounds, targets, memory
    )


def _weights(product: Value) -> list[Value]:
    return [part for part in product.operands if part.operation == "constant"]


def _in_use(product: Value) -> np.ndarray:
    return np.broadcast_to(without_repeats(_weights(product)[0].cells) != 0, product.shape)


def _packed(leaf: Value, memory: Memory) -> Value:
    """Constants lie in the order in which they are read, so the processor fetches them ahead."""
    if leaf.operation != "constant" or (distinct := without_repeats(leaf.cells)).size == 1:
        return leaf
    kept = memory.keep(np.moveaxis(distinct, 3, 1))
    return kept.moved(lambda cells: np.moveaxis(cells, 1, 3)).to_shape(leaf.shape)
