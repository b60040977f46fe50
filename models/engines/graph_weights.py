"""Keeps some of an ONNX graph's weights in a file beside it, in ONNX's own form for external data."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo, set_external_data, uses_external_data

LEAST_BYTES = 1024  # smaller weights are not worth moving


def set_apart(graph: bytes, weights: Iterable[np.ndarray], file: str) -> tuple[bytes, bytes]:
    """The graph without those of `weights` that it holds, and the content of `file`, where it finds them."""
    wanted = {_signature(own.tobytes()) for own in weights}
    model, parts, offset = onnx.load_from_string(graph), [], 0
    for tensor in _tensors(model):
        if len(content := tensor.raw_data) >= LEAST_BYTES and _signature(content) in wanted:
            set_external_data(tensor, file, offset, len(content))
            tensor.ClearField("raw_data")
            parts.append(content)
            offset += len(content)
    return model.SerializeToString(), b"".join(parts)


def put_back(graph: bytes, content: bytes) -> bytes:
    """Undoes `set_apart`."""
    model = onnx.load_from_string(graph)
    for tensor in filter(uses_external_data, _tensors(model)):
        place = ExternalDataInfo(tensor)
        tensor.raw_data = content[place.offset or 0 : (place.offset or 0) + (place.length or 0)]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model.SerializeToString()


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    yield from (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")


def _signature(content: bytes) -> tuple[int, int]:
    """The same for a matrix and its transpose, which is what a graph holds. A chance match does no harm."""
    return len(content), int(np.frombuffer(content, np.uint32, len(content) // 4).sum(dtype=np.uint64))
