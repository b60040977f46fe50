"""What the supervising process does for its workers, whichever command started it."""

import atexit
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from flowgauge.models import store
from flowgauge.models.errors import InputError
from flowgauge.service.settings import PREFIX, Settings

_RUN_FOLDER = "_FLOWGAUGE_RUN_FOLDER"
_SUPERVISOR = "_FLOWGAUGE_SUPERVISOR"
_FAILURE = "failure.txt"
MAX_FATAL_STARTS = 2
_MALLOC = {
    # By default glibc keeps a heap per thread, and each grows by a model whenever a swap runs in it.
    "MALLOC_ARENA_MAX": 1,
    # It also hands a large request's buffers back to the system, only to fault them in for the next.
    "MALLOC_MMAP_THRESHOLD_": 16 * 2**20,
    "MALLOC_TRIM_THRESHOLD_": 32 * 2**20,
}


def check_before_start(settings: Settings) -> None:
    """The checks that are quick, so that most mistakes are reported before a port is opened."""
    if not settings.models:
        raise InputError(f"there is no model to serve: give a folder, or set {PREFIX}MODELS")
    for folder in settings.models:
        store.verify(*store.locate(folder))
    settings.api_keys()


def prepare_workers(settings: Settings) -> None:
    """Set the environment that workers inherit."""
    run_folder()
    os.environ.update(settings.as_environment() | {_SUPERVISOR: str(os.getpid())})
    for name, value in _MALLOC.items():
        os.environ.setdefault(name, str(value))


def close_port_on_stop() -> None:
    """BentoML would listen until the last worker has ended, and then reset whoever had connected since."""
    from bentoml._internal.utils.circus import Arbiter

    stop = Arbiter.stop

    def close_and_stop(arbiter: Arbiter) -> None:
        arbiter.sockets.close_all()
        return stop(arbiter)

    Arbiter.stop = close_and_stop  # type: ignore[method-assign, assignment]


def run_folder() -> Path:
    """This server's private folder, made by the first process to ask and passed on to its workers."""
    if _RUN_FOLDER not in os.environ:
        os.environ[_RUN_FOLDER] = tempfile.mkdtemp(prefix="flowgauge-")
        atexit.register(_clean_up, Path(os.environ[_RUN_FOLDER]))
    return Path(os.environ[_RUN_FOLDER])


@contextmanager
def starting(worker: int) -> Iterator[None]:
    """Count a worker's unfinished starts, since one that is killed while it loads cannot report it."""
    tally = run_folder() / f"{worker}.starts"
    deaths = int(tally.read_text() or 0) if tally.exists() else 0
    if deaths >= MAX_FATAL_STARTS:
        stop_server(
            f"a worker died {deaths} times in a row while loading the models, which usually means too little "
            "memory: each worker holds its own copy of every model"
        )
    tally.write_text(str(deaths + 1))
    yield
    tally.unlink()


def stop_server(reason: str) -> NoReturn:
    """For a worker that cannot start. BentoML would start another for ever, behind a port that hangs."""
    (run_folder() / _FAILURE).write_text(reason)
    if os.environ.get(_SUPERVISOR) == str(os.getppid()):  # an orphan's parent is some other process
        os.kill(os.getppid(), signal.SIGTERM)
    sys.exit(1)


def take_failure(folder: Path) -> str | None:
    """Why a worker stopped the server, if one did."""
    path = folder / _FAILURE
    reason = path.read_text() if path.exists() else None
    path.unlink(missing_ok=True)
    return reason


def _clean_up(folder: Path) -> None:
    reason = take_failure(folder)
    shutil.rmtree(folder, ignore_errors=True)
    if reason:  # `bentoml serve` takes a SIGTERM for a clean end
        print(f"Error: {reason}", file=sys.stderr, flush=True)
        os._exit(1)
