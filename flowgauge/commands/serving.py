"""Commands that put models behind HTTP."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from flowgauge.commands.arguments import Folder

app = Typer()


@app.command()
def serve(
    folders: Annotated[
        list[Path], Argument(metavar="MODEL...", help="Model folders; MODEL:N stays on version N.")
    ],
    host: Annotated[str | None, Option(help="[default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="[default: 3000]")] = None,
    workers: Annotated[int | None, Option(help="Server processes. [default: 1]")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. [default: auto]")] = None,
    api_key_file: Annotated[Path | None, Option(help="A file of API keys, one a line.")] = None,
    allow_unauthenticated: Annotated[
        bool, Option("--allow-unauthenticated", help="Listen beyond loopback with no key.")
    ] = False,
    flagged_log: Annotated[Path | None, Option(help="A folder in which to log flagged rows.")] = None,
) -> None:
    """Serve models over HTTP. FLOWGAUGE_* variables give these settings and further ones."""
    from flowgauge.service import launch

    launch.serve(
        folders,
        host=host,
        port=port,
        workers=workers,
        device=device,
        api_key_file=api_key_file,
        allow_unauthenticated=allow_unauthenticated or None,
        flagged_log=flagged_log,
    )


@app.command()
def bundle(folder: Folder) -> None:
    """Build a bento that holds the current version or MODEL:N, for `bentoml containerize`."""
    from flowgauge.service.bundle import bundle

    print(bundle(folder))


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the models go.")] = Path("demo-models"),
    port: int = 3000,
    wait: Annotated[bool | None, Option(help="Keep serving until Ctrl-C. [default: in a terminal]")] = None,
) -> None:
    """Train on data that scikit-learn ships, serve it, and send normal and unusual rows."""
    from flowgauge.demo import run_demo

    run_demo(out, port, sys.stdout.isatty() if wait is None else wait)
