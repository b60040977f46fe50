"""The engines that run an ONNX graph on a CPU, and the choice between them. It needs no torch."""

import threading
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from flowgauge.models.engines.chunks import Workload
from flowgauge.models.engines.engine import Engine, Run, Unsupported, seconds
from flowgauge.models.engines.onnx_runtime import OnnxEngine

MOST_SLOWER = 1.5  # compiled code is usually the quicker; a near tie must not be left to the noise of a timer

# Takes an engine's name and what builds it, and gives None if it fails or its results are wrong.
Check = Callable[[str, Callable[[], Run]], Engine | None]


class Compiling(NamedTuple):
    """Which batches get compiled code. Their size alone decides, so a repeated call gives the same bits.

    With `lone_rows`, a row that comes alone gets code of its own, which is two or three times as fast on it.
    Without, it does so only if a block would be slow, and otherwise gets the bits that it would in a batch.
    """

    from_rows: int
    lone_rows: bool = False


ALWAYS = Compiling(0)


def cpu_engine(
    graph: bytes, checked: Check, example: np.ndarray, workload: Workload, compiling: Compiling | None
) -> Engine | None:
    """ONNX Runtime, and compiled code for the batches that `compiling` names, once one of them comes.

    An encoder's time goes on large products, which more threads help and compiling does not.
    """
    plain = checked("onnxruntime", lambda: workload.on_cores(OnnxEngine(graph, workload.helpers)))
    if plain is None or compiling is None or workload.has_encoder:
        return plain
    least_rows = 0  # that repay a block

    def build(lone_rows: bool) -> Run:
        from flowgauge.models.engines.native.engine import NativeEngine  # LLVM loads slowly

        nonlocal least_rows
        native = NativeEngine(graph, lone_rows=lone_rows)
        trial = np.resize(example, (1 if lone_rows else min(workload.chunk_rows, 128), *example.shape[1:]))
        own, other = (seconds(run, trial, time.thread_time) for run in (native, plain.run))
        if own > MOST_SLOWER * other:
            raise Unsupported("it is slower")
        if not lone_rows:
            least_rows = native.least_rows
        return workload.on_cores(native)

    in_blocks = cache(lambda: checked("llvm", lambda: build(lone_rows=False)))
    alone = cache(lambda: checked("llvm", lambda: build(lone_rows=True)))
    name = plain.name if compiling.from_rows else (in_blocks() or plain).name
    one_compiler = threading.Lock()  # or each thread that comes meanwhile would compile its own

    def choose(rows: int) -> Engine:
        if rows == 1 and compiling.lone_rows:
            with one_compiler:
                return alone() or plain
        if rows < compiling.from_rows:
            return plain
        with one_compiler:
            if (engine := in_blocks()) and rows >= least_rows:
                return engine
            return (alone() or plain) if rows == 1 else plain

    return Engine(name, lambda rows: choose(len(rows)).run(rows), choose=choose)
