"""The contract between a kind of input and the commands that run a model over files.

The kind's `formats.py` has its `FORMATS`. It stands apart from `Pipeline`, which imports torch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from flowgauge.models.calibration import Verdicts
from flowgauge.models.judge import Judge

# Each batch as the file has it, indexed by its position in the file, and as the model's rows.
Batches = Iterator[tuple[pd.DataFrame, np.ndarray]]


class Events(Protocol):
    """Joins the flagged rows of a file into events."""

    def add(self, frame: pd.DataFrame, rows: np.ndarray, verdicts: Verdicts) -> None: ...

    def to_frame(self) -> pd.DataFrame: ...


@dataclass(frozen=True, kw_only=True)
class Formats:
    """How a kind's files are read and written, or None where they cannot be."""

    # From a schema and a file; the second also takes a file of the rows that came before.
    read_batches: Callable[[Any, Path], Batches]
    read_batches_after: Callable[[Any, Path, Path], Batches] | None = None
    events: Callable[[Judge], Events] | None = None
    # From a schema, where to write, the batches of samples, and how many there are in all.
    write_samples: Callable[[Any, Path, Iterator[np.ndarray], int], object] | None = None

    identifiers: tuple[str, ...] = ()  # the columns of `read_batches` that `score` writes out
    label_hint: str = ""  # what `evaluate` says when it cannot find the labels


def formats(kind: str) -> Formats:
    return import_module(f"flowgauge.training.{kind}.formats").FORMATS
