"""Cut a large input into the batches that an engine is quickest at."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from flowgauge.models.engines.engine import Run

Lengths = Callable[[np.ndarray], np.ndarray]  # of padded rows; a call costs its count times its longest


class Tokens(NamedTuple):
    call: int  # a call costs as much as this many more tokens
    chunk: int  # the most in one call


# A core's were timed with MiniLM: past 512 tokens the work leaves its cache. A GPU's are estimates.
CPU_TOKENS, GPU_TOKENS = Tokens(20, 512), Tokens(8192, 32_768)
MOST_HELPERS = 3  # an estimate of how many one image can keep busy


class Workload(NamedTuple):
    """How a method's rows are cut up and shared among the cores."""

    chunk_rows: int
    threads: int
    lengths: Lengths | None = None
    has_encoder: bool = False

    @property
    def helpers(self) -> int:
        """The threads that help with the callers' chunks, so that a lone image or text gets several cores."""
        return min(MOST_HELPERS, self.threads // 2) if self.has_encoder else 0

    @property
    def callers(self) -> int:
        """The threads that each take a chunk."""
        return self.threads - self.helpers

    def on_cores(self, run: Run) -> Run:
        if self.lengths is None:
            return in_chunks(run, self.chunk_rows, self.callers)
        return by_length(run, self.lengths, self.callers)


def in_chunks(run: Run, chunk_rows: int, threads: int = 1) -> Run:
    """Chunks stay in the cache, bound the memory, and share out among threads."""
    pool = ThreadPoolExecutor(threads, "flowgauge-engine") if threads > 1 else None

    def run_all(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) <= chunk_rows:
            return run(rows)
        chunks = [rows[start : start + chunk_rows] for start in range(0, len(rows), chunk_rows)]
        results = pool.map(run, chunks) if pool else map(run, chunks)
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    return run_all


def by_length(run: Run, lengths: Lengths, threads: int = 1, tokens: Tokens = CPU_TOKENS) -> Run:
    """Chunks of rows of about one length, so that little work goes on padding."""
    pool = ThreadPoolExecutor(threads, "flowgauge-engine") if threads > 1 else None

    def run_all(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) <= 1:
            return run(rows)
        sizes = lengths(rows)
        order = np.argsort(sizes, kind="stable")
        budget = min(tokens.chunk, max(4 * tokens.call, int(sizes.sum()) // threads * 5 // 4))
        starts, padding, previous = [0], 0, 0
        for at, size in enumerate(sizes[order].tolist()):
            count = at - starts[-1]
            padding, previous = padding + count * (size - previous), size
            if count and (padding > tokens.call or (count + 1) * size > budget):
                starts.append(at)
                padding = 0
        chunks = [rows[part] for part in np.split(order, starts[1:])]
        results = pool.map(run, chunks) if pool and len(chunks) > 1 else map(run, chunks)
        return [np.concatenate(parts)[order.argsort()] for parts in zip(*results, strict=True)]

    return run_all
