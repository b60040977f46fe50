"""Give part of a job to a second core. Its many small operations hold the GIL, so that takes a process."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from flowgauge.models.host import usable_cores
from flowgauge.training.optim import distributed


@contextmanager
def meanwhile[Result](work: Callable[[], Result], may_fork: bool) -> Iterator[Callable[[], Result]]:
    """Yields a function that gives the result of `work`, which must change nothing.

    A fork is safe only in a process of flowgauge's own, and one that has not used a GPU. Elsewhere, or if
    the fork fails in any way, that function does the work itself.
    """
    is_safe = sys.platform == "linux" and not torch.cuda.is_initialized() and distributed.world_size() == 1
    if not (may_fork and is_safe and usable_cores() > 1):
        yield work
        return
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run() -> None:
        receiver.close()
        with suppress(Exception, KeyboardInterrupt):
            sender.send(work())

    def result() -> Result:
        try:
            return receiver.recv()
        except (EOFError, OSError):
            return work()

    child, threads = multiprocessing.get_context("fork").Process(target=run), torch.get_num_threads()
    torch.set_num_threads(1)  # a fork has none of torch's threads, and here they would wait for its core
    try:
        with sender, suppress(OSError):
            child.start()
        yield result
    finally:
        torch.set_num_threads(threads)
        receiver.close()
        if child.pid:
            child.kill()
            child.join()
