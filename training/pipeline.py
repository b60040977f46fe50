"""The contract between a kind of input and training. The kind's `pipeline.py` has a `PIPELINE`."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import pandas as pd

from flowgauge.models.kinds import KINDS
from flowgauge.models.model import Model
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.split import Split, split_rows


def split_at_random(examples: Sized, options: Options) -> Split:
    return split_rows(len(examples), options.false_alarm_rate, options.seed)


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """What a kind does in training, or None if it cannot. Its examples and schema are of its own types."""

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


def pipeline(kind: str) -> Pipeline:
    return import_module(f"flowgauge.training.{kind}.pipeline").PIPELINE


def pipeline_for(data: TrainingData, options: Options) -> Pipeline:
    if options.kind is not None:
        return pipeline(options.kind)
    return next(found for found in map(pipeline, KINDS) if found.recognises(data, options))
