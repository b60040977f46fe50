"""Commands that look after a model folder."""

import json
from typing import Annotated

from typer import Option, Typer

from flowgauge.commands.arguments import Folder, Json

app = Typer()


@app.command()
def info(model: Folder, as_json: Json = False) -> None:
    """Check a model's files and describe it."""
    from flowgauge import display
    from flowgauge.models import store

    folder, version = store.locate(model)
    if version is None:
        version = (
            store.current_if_any(folder) or store.candidate_version(folder) or store.current_version(folder)
        )
    if as_json:
        print(json.dumps(store.verify(folder, version)))
    else:
        display.show_model(folder, version)
        print(f"\n{display.history_text(folder)}")


@app.command()
def promote(
    model: Folder,
    force: Annotated[bool, Option("--force", help="Even if it cannot answer today's requests.")] = False,
) -> None:
    """Make the candidate, or the version MODEL:N, the current one. A running service follows."""
    from flowgauge.models import store

    folder, version = store.locate(model)
    print(f"{folder} is now at version {store.promote(folder, version, force)}")


@app.command()
def rollback(
    folder: Folder, to: Annotated[int | None, Option(metavar="N", help="The version to go to.")] = None
) -> None:
    """Go back to the version that was current before. A running service follows."""
    from flowgauge.models import store

    print(f"{folder} is now at version {store.rollback(folder, to)}")


@app.command()
def prune(folder: Folder, keep: Annotated[int, Option(metavar="N", help="Keep the newest N.")]) -> None:
    """Delete old versions, but never the current one, the candidate or the one that a rollback goes to."""
    from flowgauge.models import store

    deleted, kept = (
        ", ".join(map(str, found)) for found in (store.prune(folder, keep), store.versions(folder))
    )
    print(f"{folder}: deleted {deleted or 'nothing'}; kept {kept}")
