"""The offline job: a file in, a new model version out."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from flowgauge.models.errors import ModelError
from flowgauge.models.model import Model
from flowgauge.training.export import export
from flowgauge.training.files import read_table
from flowgauge.training.image.files import holds_images
from flowgauge.training.image.train import train_images
from flowgauge.training.offline.score import FILE_KINDS
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.table.train import train_table

CHECKPOINTS = ".checkpoints"


def train_file(data: Path, options: Options) -> Model:
    if holds_images(data):
        return train_images(data, options)
    kinds = {name: FILE_KINDS[kind] for name, kind in options.types.items()}
    return train_table(read_table(data, kinds | dict.fromkeys(options.ignore, "text")), options)


def run_job(data: Path, folder: Path, options: Options) -> int | None:
    """The new version's number. Under `torchrun` only the first process saves; the others get None."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not nearest.is_dir():
        raise ModelError(f"{nearest} is a file, but a model needs a folder")
    if not os.access(nearest, os.W_OK):  # better said now than after training
        raise ModelError(f"could not write a model to {folder}: {nearest} is not writable")
    model = train_file(data, replace(options, checkpoints=folder / CHECKPOINTS))
    if distributed.rank() > 0:
        return None
    version = export(model).save(folder)
    with suppress(OSError):  # absent, or in use by another job
        (folder / CHECKPOINTS).rmdir()
    return version
