"""Commands that look after a model folder."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from flowgauge.commands.arguments import Candidate, Data, Device, Folder, Json
from flowgauge.models.errors import InputError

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
def calibrate(
    model: Folder,
    data: Data,
    candidate: Candidate = False,
    false_alarm_rate: Annotated[float | None, Option(help="In place of the model's own.")] = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Add a version with the same weights, and a threshold from recent normal rows."""
    from flowgauge import display
    from flowgauge.models import store
    from flowgauge.training.offline.calibrate import calibrate

    result = calibrate(model, data, candidate, false_alarm_rate, device)
    print(json.dumps(result) if as_json else display.calibration_text(store.locate(model)[0], result))


@app.command()
def compare(
    first: Annotated[Path, Argument(metavar="MODEL:A", help="A version, or a folder for its current one.")],
    second: Annotated[Path, Argument(metavar="MODEL:B", help="Another, of the same folder or not.")],
    data: Data,
    label: Annotated[str | None, Option(metavar="COL", help="1 for an anomaly, 0 for a normal row.")] = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Show what two versions flag in the same rows, and why they disagree."""
    from flowgauge import display
    from flowgauge.models.quick_start import load_judge
    from flowgauge.training.offline.compare import compare

    result = compare(load_judge(first, device), load_judge(second, device), data, label)
    print(json.dumps(result) if as_json else display.comparison_text(result))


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
    model: Folder, to: Annotated[int | None, Option(metavar="N", help="The version to go to.")] = None
) -> None:
    """Go back to the version that was current before. A running service follows."""
    from flowgauge.models import store

    folder, to = store.locate(model, to)
    print(f"{folder} is now at version {store.rollback(folder, to)}")


@app.command()
def prune(folder: Folder, keep: Annotated[int, Option(metavar="N", help="Keep the newest N.")]) -> None:
    """Delete old versions, but never the current one, the candidate or the one that a rollback goes to."""
    from flowgauge.models import store

    if store.locate(folder)[1] is not None:
        raise InputError(f"prune takes a whole model folder, but {folder} names one version")
    deleted = ", ".join(map(str, store.prune(folder, keep)))
    kept = ", ".join(map(str, store.versions(folder)))
    print(f"{folder}: deleted {deleted or 'nothing'}; kept {kept}")
