"""Commands that look after a model folder."""

import json

from typer import Typer

from flowgauge.commands.arguments import Folder, Json

app = Typer()


@app.command()
def info(folder: Folder, as_json: Json = False) -> None:
    """Check a model's files and describe it."""
    from flowgauge import display
    from flowgauge.models import store

    if as_json:
        print(json.dumps(store.verify(folder)))
    else:
        display.show_model(folder, store.current_version(folder))


@app.command()
def rollback(folder: Folder) -> None:
    """Go back to the version that was current before. A running service follows."""
    from flowgauge.models import store

    print(f"{folder} is now at version {store.rollback(folder)}")
