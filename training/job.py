"""The offline job: a file in, a new model version out."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from flowgauge.models.errors import ModelError
from flowgauge.models.model import Model
from flowgauge.models.store.permissions import Readers
from flowgauge.training.data import TrainingData
from flowgauge.training.export import check_destination, export, save
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.pipeline import pipeline_for
from flowgauge.training.provenance import data_checksum

CHECKPOINTS = ".checkpoints"


def train(data: Any, options: Options) -> Model:
    """A calibrated model of `data`, which is a path or is in memory."""
    source = TrainingData(data)
    pipeline = pipeline_for(source, options)
    examples = pipeline.open(source, options)
    del source
    pa.default_memory_pool().release_unused()  # Arrow would keep the room that the file's text took
    model = pipeline.train(examples, pipeline.split(examples, options), options)
    if isinstance(data, Path):
        model.readers = Readers.of(data)
        model.manifest["training"]["data_checksum"] = data_checksum(data)
    return model


def run_job(data: Path, folder: Path, options: Options) -> int | None:
    """The new version's number. Under `torchrun` only the first process saves; the others get None."""
    check_destination(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not nearest.is_dir():
        raise ModelError(f"{nearest} is a file, but a model needs a folder")
    if not os.access(nearest, os.W_OK):  # better said now than after training
        raise ModelError(f"could not write a model to {folder}: {nearest} is not writable")
    model = train(data, replace(options, checkpoints=folder / CHECKPOINTS, may_fork=True))
    if distributed.rank() > 0:
        return None
    version = save(model, export(model, may_fork=True), folder, options.candidate)
    with suppress(OSError):  # absent, or in use by another job
        (folder / CHECKPOINTS).rmdir()
    return version
