"""Writes that survive a kill or a power cut: each has happened in full, or not at all."""

import os
from pathlib import Path


def replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}")
    write(draft, content)
    draft.replace(path)
    sync_folder(path.parent)


def write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
