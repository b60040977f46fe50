"""The GPU engine: a method recorded as CUDA graphs at a few batch sizes."""

import threading
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn

from flowgauge.models.engines import torchscript
from flowgauge.models.engines.fusion import fuse
from flowgauge.models.engines.kernels import with_fewer_kernels

# Results up to this size come back in pinned memory, which torch reuses but never returns to the system.
MAX_PINNED_BYTES = 2**26
CONVERT_ON_GPU_BYTES = 2**18  # from here rows travel in their own type, at the cost of one more kernel

# One engine at a time: torch allows a single recording.
_gpu = threading.Lock()


@contextmanager
def own_cublas_workspace() -> Iterator[None]:
    """Makes a graph that is recorded inside keep cuBLAS's scratch memory in its own pool.

    torch keeps that memory by stream, reuses streams, and frees it when any graph recorded on the stream
    is destroyed: https://github.com/pytorch/pytorch/issues/193402. torch.compile records in this way too.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def _filled(example: np.ndarray, size: int, device: torch.device) -> Tensor:
    return torch.tensor(np.resize(example, (size, *example.shape[1:])), device=device)


class _Recording:
    """One batch size, with its own stream and buffers. Spare rows keep earlier values, which harm nothing."""

    def __init__(self, run: Callable, example: np.ndarray, size: int, device: torch.device) -> None:
        self.size = size
        self.stream = torch.cuda.Stream(device)
        self.graph = torch.cuda.CUDAGraph()
        # torch reuses streams. Those of another priority cannot be ones on which a live model is running.
        recording = torch.cuda.Stream(device, priority=-1)
        with _gpu, torchscript.running(), torch.cuda.device(device), torch.cuda.stream(recording):
            self.rows = _filled(example, size, device)
            run(self.rows)
            recording.synchronize()
            with own_cublas_workspace():
                self.graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.outputs = [output.contiguous() for output in torchscript.as_list(run(self.rows))]
                finally:
                    self.graph.capture_end()
            self.seconds = min(timeit.repeat(self._replay_and_wait, number=1))

    def _replay_and_wait(self) -> None:
        self.graph.replay()
        torch.cuda.current_stream().synchronize()

    def start(self, rows: Tensor) -> None:
        """Queue the rows' copy and the graph on the current stream, which must be this recording's."""
        if not rows.is_cuda:
            dtype = rows.dtype if rows.nbytes >= CONVERT_ON_GPU_BYTES else self.rows.dtype
            rows = torch.empty(rows.shape, dtype=dtype, pin_memory=True).copy_(rows)
            self.stream.synchronize()  # or a large input would all be pinned before the GPU caught up
        self.rows[: len(rows)].copy_(rows, non_blocking=True)
        self.graph.replay()

    def room_for(self, count: int) -> list[Tensor]:
        """Host memory for the results of `count` rows."""
        return [
            torch.empty(
                (count, *output.shape[1:]),
                dtype=output.dtype,
                pin_memory=count * output.nbytes <= MAX_PINNED_BYTES * self.size,
            )
            for output in self.outputs
        ]


class CudaGraphEngine:
    """`sizes` are the batch sizes to record, rising. Those of the last size share out larger inputs."""

    def __init__(
        self,
        module: nn.Module,
        method: str,
        example: np.ndarray,
        sizes: list[int],
        device: torch.device,
        fuses: bool = False,
    ) -> None:
        # Kept, because a recording holds the addresses of their constants.
        self._module = with_fewer_kernels(module, method, device)
        self._run = getattr(self._module, method)
        if fuses:  # for a single size
            with _gpu, torch.cuda.device(device):
                self._run = fuse(self._run, _filled(example, sizes[0], device))
        recordings = [_Recording(self._run, example, size, device) for size in sizes]
        # cuBLAS picks poor kernels for some small sizes, and then a larger one is quicker.
        self._recordings = [
            recording
            for index, recording in enumerate(recordings)
            if recording.seconds <= min(other.seconds for other in recordings[index:])
        ]
        self._lanes = [recording for recording in recordings if recording.size == sizes[-1]]

    def __call__(self, rows: np.ndarray | Tensor) -> list[np.ndarray]:
        if isinstance(rows, np.ndarray):
            rows = torch.from_numpy(np.require(rows, requirements=["C", "W"]))
        else:
            torch.cuda.current_stream(rows.device).synchronize()
        count, lanes = len(rows), self._lanes
        if count <= lanes[0].size:
            lanes = [next(recording for recording in self._recordings if recording.size >= count)]
        results: list[Tensor] = []
        with _gpu:
            for start, lane in zip(range(0, count, lanes[0].size), cycle(lanes)):
                end = min(start + lane.size, count)
                with torch.cuda.stream(lane.stream):
                    lane.start(rows[start:end])
                    results = results or lane.room_for(count)  # while the GPU works
                    for result, output in zip(results, lane.outputs, strict=True):
                        result[start:end].copy_(output[: end - start], non_blocking=True)
            for lane in lanes:
                lane.stream.synchronize()
        return [result.numpy() for result in results]
