"""The CPU engine: a method's frozen graph, converted to ONNX and run by ONNX Runtime."""

import io
import os
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import nn

# ONNX Runtime uploads usage events unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

# Unrolled loops past this size take longer to convert and load than they save.
MAX_OPERATIONS = 6000
OPSET = 18
MAX_WEIGHT_BYTES = 2_000_000_000  # an ONNX file holds no more
_INPUT_TYPES = {
    "tensor(double)": np.float64,
    "tensor(float)": np.float32,
    "tensor(uint8)": np.uint8,
    "tensor(int32)": np.int32,
}


def convert(module: "nn.Module", method: str, example: np.ndarray, free_axes: int = 1) -> bytes | None:
    """The method as an ONNX graph for any number of rows, or None if it is too large or has no ONNX form.

    The input's first `free_axes` may have any length.
    """
    import torch  # running a graph needs neither torch nor `onnx`, which load slowly

    from flowgauge.models.engines import torchscript
    from flowgauge.models.engines.simplify import simplify
    from flowgauge.models.engines.translate import translate

    if sum(tensor.nbytes for tensor in module.state_dict().values()) > MAX_WEIGHT_BYTES:
        return None
    rows = torch.tensor(example)
    buffer = io.BytesIO()
    with torchscript.compiling(), torchscript.running():
        frozen = torchscript.freeze(module, method, rows)
        operations = sum(node.kind().startswith("aten::") for node in frozen.graph.nodes())
        if operations > MAX_OPERATIONS:
            return None
        if free_axes == 1 and (graph := translate(frozen.graph, rows, OPSET)):
            return simplify(graph)
        try:
            torch.onnx.export(
                frozen,
                (rows,),
                buffer,  # type: ignore[arg-type]
                input_names=["rows"],
                dynamic_axes={"rows": dict(enumerate(("count", "height", "width")[:free_axes]))},
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError:
            return None
    return simplify(buffer.getvalue())


def only_output(graph: bytes, index: int) -> bytes:
    """The graph without the operations that only its other outputs need."""
    import onnx

    whole = onnx.load_from_string(graph)
    return (
        onnx.utils.Extractor(whole)
        .extract_model(["rows"], [whole.graph.output[index].name])
        .SerializeToString()
    )


class OnnxEngine:
    """Its `helpers` are threads that share in the operations of whichever threads call it."""

    def __init__(self, graph: bytes, helpers: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 + helpers
        options.log_severity_level = 4
        options.enable_mem_reuse = False  # its memory plan shares buffers anyway, with less bookkeeping
        # Helpers that spin are a little quicker on idle cores, but took twice as long on busy ones.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._dtype = _INPUT_TYPES[self._session.get_inputs()[0].type]
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._run_options = onnxruntime.RunOptions()  # or each call makes its own

    def __call__(self, rows: np.ndarray) -> list[np.ndarray]:
        rows = rows.astype(self._dtype, copy=False)
        return self._session.run(self._outputs, {"rows": rows}, self._run_options)
