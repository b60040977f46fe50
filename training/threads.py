"""Share the columns of a long table out among threads. numpy leaves the GIL while it works on each."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from flowgauge.models.host import usable_cores

LEAST_ROWS = 50_000  # with fewer, threads mostly wait for the GIL
MAX_THREADS = 8  # each holds several copies of a column


def in_threads[Part, Result](
    work: Callable[[Part], Result], parts: Iterable[Part], rows: int
) -> list[Result]:
    if rows < LEAST_ROWS:
        return list(map(work, parts))
    with ThreadPoolExecutor(min(MAX_THREADS, usable_cores()), "flowgauge-columns") as pool:
        return list(pool.map(work, parts))
