"""The command line."""

import atexit
import gc
import os
import sys

import typer

from flowgauge.commands import offline, serving, training, versions
from flowgauge.models.errors import FlowgaugeError

app = typer.Typer(
    help="Learn what normal data looks like, and flag what is not.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for commands in (training, offline, versions, serving):
    app.add_typer(commands.app)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # transformers imports it, and it would print its objects as leaks
        gc.freeze()


def main() -> None:
    # Importing torch makes many objects that stay. Searching them for garbage, then and at exit, is slow.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    try:
        app()
    except FlowgaugeError as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader has left, as `head` does
        sys.exit(1)
