"""The part of a model that judges rows. It needs no torch, which takes seconds to import."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from flowgauge.models import kinds, store
from flowgauge.models.calibration import Calibration, Verdicts
from flowgauge.models.engines.chunks import Workload
from flowgauge.models.engines.engine import Engine
from flowgauge.models.errors import InputError
from flowgauge.models.host import usable_cores
from flowgauge.models.manifest import Manifest, holds_training_rows
from flowgauge.models.schema import LazyRows, Reasons, above

if TYPE_CHECKING:
    from flowgauge.models.defects.model import DefectsModel
    from flowgauge.models.table.column import Column

EXAMPLE_ROWS = 32
LARGE_BATCH_ROWS = 2048  # whoever scores so many at once will probably score enough to repay compiling
EXPLAINING_COST = 24  # in rows of such a batch, so that about 85 explained rows compile, which repays it
LONG_JOB_ROWS = 50_000  # by then a command has lost about as much time as compiling takes
EVALUATED = ("log_prob", "score")  # the outputs of `evaluate`, each also a method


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
    def __init__(self, manifest: Manifest, name: str, version: int, threads: int | None = None) -> None:
        self.manifest = manifest
        self.name, self.version, self.label = name, version, f"{name}:{version}"
        self._threads = threads or usable_cores()
        self.schema = kinds.load_schema(manifest["schema"])
        self.calibration = Calibration.from_manifest(manifest["calibration"])
        self.example_rows = min(EXAMPLE_ROWS, self.schema.chunk_rows)
        self._job_rows: int | None = None

    @abstractmethod
    def engine(self, method: str) -> Engine: ...

    def start_job(self) -> None:
        """From now on, all the rows that are evaluated count together towards `LONG_JOB_ROWS`."""
        self._job_rows = 0

    def workload(self, method: str) -> Workload:
        schema = self.schema
        searches = method in ("evaluate", "score") and holds_training_rows(self.manifest)
        chunk_rows = min(schema.chunk_rows, schema.search_rows) if searches else schema.chunk_rows
        return Workload(chunk_rows, self._threads, schema.lengths, schema.is_costly)

    def usual_columns(self) -> "list[Column]":
        """The columns with the values to expect: those in training, or those in the last recalibration."""
        if "recalibration" not in self.manifest:
            return list(self.schema.columns)
        pairs = zip(self.schema.columns, self.manifest["recalibration"]["columns"], strict=True)
        return [replace(column, **recent) for column, recent in pairs]

    def evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`log_prob` and `score`."""
        if not len(rows):
            return np.empty(0), np.empty(0)
        if self._job_rows is not None:
            self._job_rows += len(rows)
        log_prob, score = self._run("evaluate", rows, self._job_rows or 0)
        return log_prob, score

    def score(self, rows: np.ndarray, job_rows: int = 0) -> np.ndarray:
        """`score` alone, which spares a model with stored rows its flow. `job_rows` will come in all."""
        # Behind an encoder the flow's time is too little to be worth a second engine.
        skips_flow = holds_training_rows(self.manifest) and not self.schema.is_costly
        return (
            self._run("score" if skips_flow else "evaluate", rows, job_rows)[-1] if len(rows) else np.empty(0)
        )

    def _run(self, method: str, rows: np.ndarray, job_rows: int = 0) -> list[np.ndarray]:
        run = self.engine(method).for_job(max(len(rows), job_rows)).run
        if type(rows) is np.ndarray or not isinstance(rows, LazyRows):
            return run(rows)
        return [np.concatenate(parts) for parts in zip(*map(run, rows.batches()), strict=True)]

    def judge(self, rows: np.ndarray, rate: float | None = None) -> Verdicts:
        """The four outputs, at the false-alarm rate `rate` or the model's own."""
        log_prob, score = self.evaluate(rows)
        p_value = self.calibration.p_values(score, rows)
        return Verdicts(log_prob, score, p_value, self.calibration.is_ood(p_value, rate))

    def explain(self, rows: np.ndarray, top: int = 3) -> list[Reasons]:
        """For each row, the `top` reasons why it is unusual. The schema sees flagged rows score above 0."""
        if top < 1:
            raise InputError("top must be at least 1")
        if self.schema.history_rows:  # the reasons of a series come from the parts of its score
            return self.schema.explain(self.engine("evidence").run, rows, top)  # type: ignore[arg-type]
        score = partial(self.score, job_rows=EXPLAINING_COST * len(rows))
        return self.schema.explain(above(score, self.calibration.threshold()), rows, top)

    def with_maps(self) -> "DefectsModel":
        raise InputError("only a model that was trained with --kind defects has maps")
