"""The contract between a kind of input and the offline jobs. The kind's `pipeline.py` has a `PIPELINE`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sized
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import pandas as pd

from flowgauge.models.calibration import Verdicts
from flowgauge.models.errors import InputError
from flowgauge.models.kinds import KINDS
from flowgauge.models.model import Model
from flowgauge.models.schema import NO_HISTORY, Schema
from flowgauge.training.options import Options
from flowgauge.training.split import Split, split_rows

Examples = TypeVar("Examples", bound=Sized)
OwnSchema = TypeVar("OwnSchema", bound=Schema)


class Events(Protocol):
    """Joins the flagged rows of a file into events."""

    def add(self, frame: pd.DataFrame, rows: np.ndarray, verdicts: Verdicts) -> None: ...

    def to_frame(self) -> pd.DataFrame: ...


class Pipeline(ABC, Generic[Examples, OwnSchema]):
    """`data` is a path, or whatever `FlowDetector.fit` was given in memory."""

    identifiers: ClassVar[tuple[str, ...]] = ()  # the columns of `read_batches` that `score` writes out
    label_hint: ClassVar[str] = ""  # what `evaluate` says when it cannot find the labels

    @abstractmethod
    def recognises(self, data: Any, options: Options) -> bool:
        """Whether the data is of this kind, when the user has named none."""

    @abstractmethod
    def open(self, data: Any, options: Options) -> Examples: ...

    def split(self, examples: Examples, options: Options) -> Split:
        """Which examples fit the model and which calibrate it. By default they are taken as independent."""
        return split_rows(len(examples), options.false_alarm_rate, options.seed)

    @abstractmethod
    def train(self, examples: Examples, split: Split, options: Options) -> Model:
        """A calibrated model. Nothing may be fitted to the examples that `split` holds out."""

    @abstractmethod
    def read_batches(self, schema: OwnSchema, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """Each batch as the file has it, indexed by its position in the file, and as the model's rows."""

    def read_batches_after(
        self, schema: OwnSchema, history: Path, data: Path
    ) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """As `read_batches`, given the earlier rows in the file `history`."""
        raise InputError(NO_HISTORY.format(unit=schema.unit))

    def events(self, model: Model) -> Events:
        raise InputError("--events joins flagged rows in time, so it needs a model trained with --time")

    def write_samples(self, schema: OwnSchema, out: Path, batches: Iterator[np.ndarray], count: int) -> None:
        raise InputError(f"this model cannot draw independent {schema.unit}s")

    @abstractmethod
    def report_values(self, model: Model) -> dict[str, Any]:
        """What the training report shows of the model's samples. `own_section` names a template to add."""


def pipeline(kind: str) -> Pipeline[Any, Any]:
    return import_module(f"flowgauge.training.{kind}.pipeline").PIPELINE


def pipeline_for(data: Any, options: Options) -> Pipeline[Any, Any]:
    if options.kind is not None:
        return pipeline(options.kind)
    return next(found for found in map(pipeline, KINDS) if found.recognises(data, options))
