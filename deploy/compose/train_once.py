"""Trains into the named model folder, unless it was last trained on the same data with the same options.

TRAIN_DATA is the data's path, and TRAIN_OPTIONS holds options for `flowgauge train`.
"""

import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from flowgauge.models import store
from flowgauge.models.errors import ModelError


def fingerprint(data: Path, options: list[str]) -> str:
    digest = hashlib.sha256(repr(options).encode())
    for path in sorted(filter(Path.is_file, [data, *data.rglob("*")])):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def train(data: Path, folder: Path, options: list[str]) -> None:
    command = [sys.executable, "-m", "flowgauge", "train", str(data), "--out", str(folder), *options]
    if status := subprocess.call(command):
        sys.exit(status)


def holds_example(folder: Path) -> bool:
    from flowgauge.demo import tumours

    with suppress(ModelError):
        return store.verify(folder)["schema"].get("source_names") == list(tumours()[0].columns)
    return False


def main(folder: Path, data: str, options: list[str]) -> None:
    has_model = folder.is_dir() and bool(store.versions(folder))
    if data:
        source, record = (
            Path(os.path.normpath(data)),
            folder / ".trained-on",
        )  # as Docker reads a mount's path
        wanted = fingerprint(source, options)
        if has_model and record.exists() and record.read_text() == wanted:
            return print(f"{folder} has been trained on this data already")
        replaces_example = has_model and not record.exists() and holds_example(folder)
        train(source, folder, options)
        if replaces_example and "--candidate" not in options and store.candidate_version(folder):
            print(f"version {store.promote(folder, force=True)} takes the place of the example")
        record.write_text(wanted)
    elif has_model:  # the example must never replace a user's model
        print(f"{folder} has a model already; set TRAIN_DATA to train another version")
    else:
        from flowgauge.demo import write_example

        print("TRAIN_DATA is not set: training on the example", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            write_example(example := Path(scratch, "example.csv"))
            train(example, folder, options)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), os.getenv("TRAIN_DATA", ""), shlex.split(os.getenv("TRAIN_OPTIONS", "")))
    except PermissionError as error:
        sys.exit(f"error: user {os.getuid()}, who runs the training, has no access to {error.filename}")
