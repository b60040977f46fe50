"""Give a method the fastest engine that agrees with torch."""

import logging
import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from flowgauge.models.engines import torchscript
from flowgauge.models.engines.chunks import CPU_TOKENS, GPU_TOKENS, Lengths, Workload, by_length, in_chunks
from flowgauge.models.engines.cpu import Compiling, cpu_engine
from flowgauge.models.engines.cuda_graphs import CudaGraphEngine
from flowgauge.models.engines.engine import Engine, Run, Unsupported, agree, apart, seconds
from flowgauge.models.errors import one_line

LANES = 4  # chunks in flight on a GPU at once, so that one's copies overlap another's arithmetic

logger = logging.getLogger("flowgauge")


def _gpu_rows(chunk_rows: int) -> int:
    """Enough to fill a GPU. Each recording keeps its memory, so more would crowd out other models."""
    return 16 * chunk_rows


def torch_engine(
    module: nn.Module, method: str, device: torch.device, chunk_rows: int, lengths: Lengths | None = None
) -> Engine:
    def run(rows: np.ndarray) -> list[np.ndarray]:
        tensor = torch.tensor(rows, device=device)
        with torchscript.running():
            outputs = getattr(module, method)(tensor.double() if tensor.is_floating_point() else tensor)
        return [output.cpu().numpy() for output in torchscript.as_list(outputs)]

    if lengths is not None:
        return Engine(
            "torchscript", by_length(run, lengths, tokens=GPU_TOKENS if device.type == "cuda" else CPU_TOKENS)
        )
    rows_at_once = _gpu_rows(chunk_rows) if device.type == "cuda" else 4 * chunk_rows
    return Engine("torchscript", in_chunks(run, rows_at_once))


def fastest_engine(
    module: nn.Module,
    method: str,
    example: np.ndarray,
    graph: bytes | None,
    device: torch.device,
    workload: Workload,
    fuses: bool = False,
    compiling: Compiling | None = None,
) -> Engine:
    """CUDA graphs on a GPU and the ONNX `graph` on a CPU; torch itself in place of one that fails.

    Given both a GPU and a graph, each engine gets the batch sizes at which it is the quicker. With `fuses`,
    a GPU's kernels are compiled for each batch size when it first comes. A CPU compiles the graph for
    the batches that `compiling` names, when the first of them comes.
    """
    chunk_rows, lengths = workload.chunk_rows, workload.lengths
    reference = torch_engine(module, method, device, chunk_rows, lengths)
    checked = partial(_checked, reference=reference, method=method, example=example)

    on_cpu = None if graph is None else cpu_engine(graph, checked, example, workload, compiling)
    if device.type == "cpu":
        return on_cpu or reference
    if lengths is not None:  # a CUDA graph cannot follow shapes that depend on the rows
        return reference
    largest = _gpu_rows(chunk_rows)
    lanes = [largest] * LANES

    def recorded(sizes: list[int], fuses: bool) -> Engine | None:
        return checked("cuda-graphs", partial(CudaGraphEngine, module, method, example, sizes, device, fuses))

    smaller = sorted({max(1, largest // part) for part in (4, 8, 16, 64, 1024)} | {1})
    plain = recorded(smaller + lanes, False) or reference
    fused = cache(lambda size: recorded(lanes if size == largest else [size], True) or plain)

    def run_fused(rows: np.ndarray) -> list[np.ndarray]:
        return fused(min(largest, 4 ** math.ceil(math.log2(len(rows)) / 2))).run(rows)

    run = run_fused if fuses else plain.run
    if on_cpu is None:
        return Engine(plain.name, run)
    cpu_rows = rows_quicker_on_cpu(on_cpu, plain, example, chunk_rows)
    return Engine(plain.name, lambda rows: (on_cpu.run if len(rows) <= cpu_rows else run)(rows), cpu_rows)


def rows_quicker_on_cpu(on_cpu: Engine, on_gpu: Engine, example: np.ndarray, most: int) -> int:
    """A GPU takes as long over one row as over hundreds, so up to `most` stay on the CPU while it leads."""
    cpu_rows, count = 0, 1
    while count <= most:
        rows = np.resize(example, (count, *example.shape[1:]))
        if seconds(on_cpu.run, rows) >= seconds(on_gpu.run, rows):
            break
        cpu_rows, count = count, 2 * count
    return cpu_rows


def _checked(
    name: str, build: Callable[[], Run], reference: Engine, method: str, example: np.ndarray
) -> Engine | None:
    try:
        run = build()
        # Rounding may tip a sample into the next category or whole number.
        share = 0.9 if method == "sample" else 1.0
        if agree(apart(run, example), reference.run(example), share):
            return Engine(name, run)
        problem = "its results differ"
    except Unsupported:
        return None
    except Exception as error:  # each runtime has its own exception types, with no common base
        problem = one_line(error, last=True)
    logger.warning("%s is not used for %s, because it failed its check: %s", name, method, problem)
    return None
