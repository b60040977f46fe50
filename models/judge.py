"""The part of a model that judges rows. It needs no torch, which takes seconds to import."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from flowgauge.models import kinds, store
from flowgauge.models.calibration import Calibration, Verdicts
from flowgauge.models.engines.engine import Engine
from flowgauge.models.errors import InputError
from flowgauge.models.manifest import Manifest, holds_training_rows
from flowgauge.models.schema import LazyRows, Reasons

if TYPE_CHECKING:
    from flowgauge.models.defects.model import DefectsModel

EXAMPLE_ROWS = 32


def graph_file(method: str) -> str:
    return f"{method}.onnx"


def graphs_in(files: dict[str, bytes], methods: Iterable[str]) -> dict[str, bytes | None]:
    """Each method's whole ONNX graph, or None if the version has none for it."""
    graphs = {method: files.get(graph_file(method)) for method in methods}
    if (shared := files.get(store.ENCODER_GRAPH_DATA)) is None:
        return graphs
    from flowgauge.models.engines.graph_weights import put_back  # `onnx` loads slowly

    return {method: graph and put_back(graph, shared) for method, graph in graphs.items()}


class Judge(ABC):
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.schema = kinds.load_schema(manifest["schema"])
        self.calibration = Calibration.from_manifest(manifest["calibration"])
        self.example_rows = min(EXAMPLE_ROWS, self.schema.chunk_rows)

    @abstractmethod
    def engine(self, method: str) -> Engine: ...

    @abstractmethod
    def explain(self, rows: np.ndarray, top: int = 3) -> list[Reasons]: ...

    def chunk_rows(self, method: str) -> int:
        searches = method in ("evaluate", "score") and holds_training_rows(self.manifest)
        return min(self.schema.chunk_rows, self.schema.search_rows) if searches else self.schema.chunk_rows

    def evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`log_prob` and `score`."""
        if not len(rows):
            return np.empty(0), np.empty(0)
        log_prob, score = self._run("evaluate", rows)
        return log_prob, score

    def _run(self, method: str, rows: np.ndarray) -> list[np.ndarray]:
        run = self.engine(method).for_job(len(rows)).run
        if type(rows) is np.ndarray or not isinstance(rows, LazyRows):
            return run(rows)
        return [np.concatenate(parts) for parts in zip(*map(run, rows.batches()), strict=True)]

    def judge(self, rows: np.ndarray, rate: float | None = None) -> Verdicts:
        """The four outputs, at the false-alarm rate `rate` or the model's own."""
        log_prob, score = self.evaluate(rows)
        p_value = self.calibration.p_values(score, rows)
        return Verdicts(log_prob, score, p_value, self.calibration.is_ood(p_value, rate))

    def with_maps(self) -> "DefectsModel":
        raise InputError("only a model that was trained with --kind defects has maps")
