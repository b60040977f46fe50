"""The engines that run an ONNX graph on a CPU, and the choice between them. It needs no torch."""

import time
from collections.abc import Callable
from functools import cache

import numpy as np

from flowgauge.models.engines.chunks import Workload
from flowgauge.models.engines.engine import Engine, Run, Unsupported, seconds
from flowgauge.models.engines.onnx_runtime import OnnxEngine

MOST_SLOWER = 1.5  # compiled code is usually the quicker; a near tie must not be left to the noise of a timer

# Takes an engine's name and what builds it, and gives None if it fails or its results are wrong.
Check = Callable[[str, Callable[[], Run]], Engine | None]


def cpu_engine(
    graph: bytes, checked: Check, example: np.ndarray, workload: Workload, native_from: int | None
) -> Engine | None:
    """ONNX Runtime, and compiled code for batches of `native_from` rows or more once one of them comes.

    An encoder's time goes on large products, which more threads help and compiling does not.
    """
    plain = checked("onnxruntime", lambda: workload.on_cores(OnnxEngine(graph, workload.helpers)))
    if plain is None or native_from is None or workload.has_encoder:
        return plain
    least_rows, trial = native_from, np.resize(example, (min(workload.chunk_rows, 128), *example.shape[1:]))

    def build() -> Run:
        from flowgauge.models.engines.native.engine import NativeEngine  # LLVM loads slowly

        nonlocal least_rows
        native = NativeEngine(graph)
        own, other = (seconds(run, trial, time.thread_time) for run in (native, plain.run))
        if own > MOST_SLOWER * other:
            raise Unsupported("it is slower")
        least_rows = max(native_from, native.least_rows)
        return workload.on_cores(native)

    compiled = cache(lambda: checked("llvm", build) or plain)
    name = plain.name if native_from else compiled().name

    def choose(rows: int) -> Engine:
        return compiled() if rows >= least_rows else plain

    return Engine(name, lambda rows: choose(len(rows)).run(rows), choose=choose)
