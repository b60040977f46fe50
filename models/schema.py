"""The contract between a kind of input and everything else: Python, the command line and the service."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from flowgauge.models.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from flowgauge.models.manifest import Manifest
    from flowgauge.models.table.column import Column

NPY = "application/x-npy"
ARROW = "application/vnd.apache.arrow.stream"

Score = Callable[[np.ndarray], np.ndarray]
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
Reasons = list[dict[str, Any]]

NO_HISTORY = "this model judges each {unit} on its own, so it takes no history"


class LazyRows(ABC):
    """Stands in for a model's rows where the whole array would repeat each of the user's values many times.

    It has a length, can be indexed like the array, and becomes one through `np.asarray`.
    """

    @abstractmethod
    def batches(self) -> Iterator[np.ndarray]: ...


def above(score: Score, threshold: float) -> Score:
    """The same, counted from the threshold, as `Schema.explain` wants it."""
    return lambda rows: score(rows) - threshold


class Schema(ABC):
    """Converts between the forms that users hold and a model's rows.

    The model's rows are one array with a row along its first axis: a matrix of numbers for a table, a stack
    of pixels for images. The `from_` methods make that array, and raise an InputError that names the row at
    fault. The `to_` methods turn it back. With `latent`, the rows are points in the flow's latent space.
    """

    kind: ClassVar[str]
    unit: ClassVar[str] = "row"  # what users call one row
    media_types: ClassVar[tuple[str, ...]]  # the request bodies that it takes besides JSON
    requires: ClassVar[tuple[str, ...]] = ()  # the packages that serving needs besides flowgauge's own
    is_costly: ClassVar[bool] = False  # a row takes milliseconds, so it gets a thread, and the GPU if any
    sampling_hint: ClassVar[str] = ""  # added to the refusal of a model that cannot sample

    width: int  # the numbers in a row
    chunk_rows: int  # how many rows an engine should take at once
    search_rows = 256  # the most that meet the stored rows at once, so that their distances stay in the cache
    # How many earlier rows a row is judged by. If there are any, the rows of one call are one another's
    # history, so a call must be converted whole and apart from other callers'. The result may be LazyRows.
    history_rows: int = 0
    # If rows are padded, as texts are, it gives their lengths. Engines then run rows of like length together.
    lengths: Callable[[np.ndarray], np.ndarray] | None = None
    reason_parts: ClassVar[tuple[str, ...]] = ("value", "expected")  # what `score` writes beside the column

    # These stay empty where a row is a single value, such as an image.
    columns: Sequence["Column"] = ()
    names: Sequence[str] = ()  # the columns that a request must hold
    source_names: Sequence[str] = ()  # all columns of the training data
    named: bool = False

    @classmethod
    @abstractmethod
    def from_manifest(cls, entry: dict[str, Any]) -> Self: ...

    @abstractmethod
    def to_manifest(self) -> dict[str, Any]: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What a client needs to build rows. It must hold nothing that gives away a training row."""

    @abstractmethod
    def example(self, count: int) -> np.ndarray:
        """Made-up rows for warming and checking engines."""

    @abstractmethod
    def parse(self, content: bytes, max_rows: int) -> "list[Any] | pd.DataFrame":
        """A body in one of the kind's own media types, as input to `from_json` or `from_frame`.

        It may stop once it has more than `max_rows` rows.
        """

    @abstractmethod
    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        """Errors number the rows as if `rows_before` others came first."""

    def from_array(self, array: np.ndarray) -> np.ndarray:
        return self.from_python(array)

    @abstractmethod
    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        """Rows from whatever `FlowDetector` is given in memory."""

    def from_frame(self, frame: "pd.DataFrame | pa.Table") -> np.ndarray:
        raise InputError(f"this model takes whole {self.unit}s, not named columns")

    def from_request(self, sent: Any, history: Any = None) -> np.ndarray:
        """`sent` is a list as JSON gives it, an array or a table. Only a kind with `history_rows` is given
        a `history`: the earlier rows, in the same form."""
        if isinstance(sent, list):
            return self.from_json(sent)
        return self.from_array(sent) if isinstance(sent, np.ndarray) else self.from_frame(sent)

    @abstractmethod
    def to_json(self, rows: np.ndarray, latent: bool = False) -> list[Any] | np.ndarray: ...

    @abstractmethod
    def to_python(self, rows: np.ndarray, latent: bool = False) -> Any: ...

    def to_frame(self, rows: np.ndarray) -> "pd.DataFrame":
        raise InputError(f"{self.unit}s have no columns to write")

    @abstractmethod
    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        """Some rows of what a `from_` method has accepted, for JSON, with no value but the caller's own."""

    @property
    def most_reasons(self) -> int:
        """How many reasons a row can have."""
        return len(self.columns)

    def context(self) -> "Schema | None":
        """The schema of what a sample must be given, if the density is conditional."""
        return None

    def forecast(
        self, sample: Evaluate, noise: np.ndarray, history: Any
    ) -> "tuple[pd.DataFrame, np.ndarray]":
        """The rows that follow `history`, one for each row of `noise`, and their `log_prob`."""
        raise InputError(NO_HISTORY.format(unit=self.unit))

    def explain(self, scores_of: Score, rows: np.ndarray, top: int) -> list[Reasons]:
        """For each row, the `top` reasons why it is unusual."""
        raise InputError("only models of tables can explain a row")

    def quote(self, reasons: Reasons, sent: Any) -> None:
        """Put the caller's own words into a row's reasons, from the row as `as_sent` gives it."""
        return None

    def count_novelties(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """For each of `columns`, its gaps and its unseen values. None where there can be neither."""
        return None

    def current_cells(self, rows: np.ndarray) -> np.ndarray | None:
        """Each row's own value in each of `columns`, without whatever else it carries, such as its past."""
        return rows if rows.shape[1:] == (len(self.columns),) else None

    def facts(self, manifest: "Manifest") -> dict[str, str]:
        """The lines that `flowgauge info` adds for this kind."""
        return {}
