"""The contract between a kind of input and the offline jobs. The kind's `pipeline.py` has a `PIPELINE`."""

from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from flowgauge.models.calibration import Verdicts
from flowgauge.models.kinds import KINDS
from flowgauge.models.model import Model
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.split import Split, split_rows

# Each batch as the file has it, indexed by its position in the file, and as the model's rows.
Batches = Iterator[tuple[pd.DataFrame, np.ndarray]]


class Events(Protocol):
    """Joins the flagged rows of a file into events."""

    def add(self, frame: pd.DataFrame, rows: np.ndarray, verdicts: Verdicts) -> None: ...

    def to_frame(self) -> pd.DataFrame: ...


def split_at_random(examples: Sized, options: Options) -> Split:
    return split_rows(len(examples), options.false_alarm_rate, options.seed)


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """What a kind does in each job, or None if it cannot. Its examples and schema are of its own types."""

    # Whether the data is of this kind, when the user has named none.
    recognises: Callable[[TrainingData, Options], bool]
    # The examples to train on, and which of them fit the model and which calibrate it.
    open: Callable[[TrainingData, Options], Any]
    split: Callable[[Any, Options], Split] = split_at_random
    # A calibrated model. Nothing may be fitted to the examples that the split holds out.
    train: Callable[[Any, Split, Options], Model]
    # What the training report shows of this kind alone. `own_section` names the template for it.
    report_values: Callable[[Model], dict[str, Any]] = lambda model: {}
    # Each row's number, score and rank, in the data's order, with reasons for so many of the highest.
    audit: Callable[[TrainingData, Options, int], pd.DataFrame] | None = None

    # From a schema and a file; the second also takes a file of the rows that came before.
    read_batches: Callable[[Any, Path], Batches]
    read_batches_after: Callable[[Any, Path, Path], Batches] | None = None
    events: Callable[[Model], Events] | None = None
    # From a schema, where to write, the batches of samples, and how many there are in all.
    write_samples: Callable[[Any, Path, Iterator[np.ndarray], int], object] | None = None

    identifiers: tuple[str, ...] = ()  # the columns of `read_batches` that `score` writes out
    label_hint: str = ""  # what `evaluate` says when it cannot find the labels


def pipeline(kind: str) -> Pipeline:
    return import_module(f"flowgauge.training.{kind}.pipeline").PIPELINE


def pipeline_for(data: TrainingData, options: Options) -> Pipeline:
    if options.kind is not None:
        return pipeline(options.kind)
    return next(found for found in map(pipeline, KINDS) if found.recognises(data, options))
