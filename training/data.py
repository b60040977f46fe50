"""What training is given, the columns that play a role in it, and the rows that it keeps."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import as_text
from flowgauge.models.table.containers import as_table
from flowgauge.models.table.names import find_names
from flowgauge.training.files import read_table
from flowgauge.training.options import Options

# The options that name a column, and why it is then not modelled.
ROLES = {
    "time": "it is the time",
    "series": "it names the series",
    "group": "it names the groups",
    "label": "it is the label",
    "classes": "it names the classes",
}
LABELS = {
    **dict.fromkeys(("0", "false", "no", "normal", "inlier"), False),
    **dict.fromkeys(("1", "true", "yes", "anomaly", "outlier", "ood"), True),
}


class TrainingData:
    """`given` is a path, or whatever `FlowDetector.fit` was given in memory."""

    def __init__(self, given: Any) -> None:
        self.given = given

    @cached_property
    def frame(self) -> pd.DataFrame:
        """As a table, read once for all kinds. The index gives the rows' positions, as `score` counts."""
        if isinstance(self.given, Path):
            return read_table(self.given)
        return pd.DataFrame(as_table(self.given), copy=False).reset_index(drop=True)

    def take_frame(self) -> pd.DataFrame:
        """For its last use, after which a file's text can be freed."""
        frame = self.frame
        del self.frame
        return frame


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows that are kept for training, and what was left out. Each kind adds the rows' contents."""

    positions: np.ndarray  # of the rows in the user's data, from 0
    groups: np.ndarray | None = None  # each row's value of --group, as a number
    ignored: dict[str, str] = field(default_factory=dict)  # for each column that is left out, why
    left_out: dict[str, int] = field(default_factory=dict)  # how many rows were left out, by the reason

    by_row: ClassVar[tuple[str, ...]] = ("positions", "groups")  # the fields with an entry for each row

    def __len__(self) -> int:
        return len(self.positions)

    def keep(self, kept: np.ndarray, reason: str) -> Self:
        """Only the rows with these numbers. The others are left out for this reason."""
        if len(kept) == len(self):
            return self
        own = {name: values[kept] for name in self.by_row if (values := getattr(self, name)) is not None}
        return replace(self, **own, left_out=self.left_out | {reason: len(self) - len(kept)})


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame.iloc[:, find_names([str(name)], [str(label).strip() for label in frame.columns])[0]]


def set_aside(frame: pd.DataFrame, options: Options, *roles: str) -> dict[str, str]:
    """The columns that the options give these roles, each with the reason why it is not modelled."""
    named = {role: name for role in roles if (name := getattr(options, role)) is not None}
    return {str(column_of(frame, name).name).strip(): ROLES[role] for role, name in named.items()}


def read_groups(frame: pd.DataFrame, options: Options) -> np.ndarray | None:
    if options.group is None:
        return None
    codes = column_of(frame, options.group).factorize()[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)  # a gap has no kin


def known_anomalies(frame: pd.DataFrame, options: Options) -> np.ndarray:
    if options.label is None:
        return np.zeros(len(frame), dtype=bool)
    return read_labels(column_of(frame, options.label), gaps_are_normal=True)


def read_labels(series: pd.Series, gaps_are_normal: bool = False) -> np.ndarray:
    """True for an anomaly. The index numbers the rows from 0."""
    codes, distinct = series.factorize(use_na_sentinel=False)
    meanings = [
        LABELS.get((as_text(value) or ("0" if gaps_are_normal else "")).casefold()) for value in distinct
    ]
    if None in meanings:
        row = int(np.argmax(codes == meanings.index(None)))
        raise InputError(
            f"row {series.index[row] + 1}, column {series.name!r}: '{series.iloc[row]!s:.60}' "
            "is not a label; use 1 for an anomaly and 0 for a normal row"
        )
    return np.array(meanings, dtype=bool)[codes]
