"""Judge rows by a version's ONNX graph alone, for a job so short that importing torch would be most of it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flowgauge.models import store
from flowgauge.models.engines.cpu import Compiling, cpu_engine
from flowgauge.models.engines.engine import Engine, Run, Unsupported, agree, apart
from flowgauge.models.engines.onnx_runtime import only_output
from flowgauge.models.host import has_cuda_driver
from flowgauge.models.judge import EVALUATED, LARGE_BATCH_ROWS, LONG_JOB_ROWS, Judge, graphs_in
from flowgauge.models.manifest import Manifest

if TYPE_CHECKING:
    from flowgauge.models.model import Model


def load_judge(folder: Path, device: str) -> Judge:
    """The whole model, unless it would run on the CPU and its graph gives the outputs that torch gave."""
    folder, version = store.choose(folder)
    manifest, files = store.read(folder, version)

    @cache
    def whole() -> "Model":
        from flowgauge.models.model import Model

        return Model.from_files(folder, version, manifest, files, device)

    on_cpu = device == "cpu" or (device == "auto" and not has_cuda_driver())
    if on_cpu and "example_outputs" in manifest and (graph := graphs_in(files, ["evaluate"])["evaluate"]):
        with suppress(Unsupported):
            return GraphJudge(manifest, folder.resolve().name, version, graph, whole)
    whole().start_job()
    return whole()


class GraphJudge(Judge):
    """It runs `evaluate` and its outputs. Any other method is left to the model that `whole` loads."""

    def __init__(
        self, manifest: Manifest, name: str, version: int, graph: bytes, whole: Callable[[], "Model"]
    ) -> None:
        super().__init__(manifest, name, version)
        self._graph, self._whole = graph, whole
        self.start_job()
        self._example = self.schema.example(self.example_rows)
        self._own_engine = cache(self._prepare)
        if self._own_engine("evaluate") is None:
            raise Unsupported("it does not give the outputs that torch gave")

    def engine(self, method: str) -> Engine:
        return self._own_engine(method) or self._whole().engine(method)

    def _prepare(self, method: str) -> Engine | None:
        graph, wanted = self._graph, list(map(np.array, self.manifest["example_outputs"]))
        if method in EVALUATED:
            index = EVALUATED.index(method)
            graph, wanted = only_output(graph, index), [wanted[index]]
        elif method != "evaluate":
            return None
        checked = partial(_checked, example=self._example, wanted=wanted)
        # Reasons take hundreds of scores for each row, so even a small file may repay compiling those.
        compiling = Compiling(LARGE_BATCH_ROWS if method == "score" else LONG_JOB_ROWS)
        return cpu_engine(graph, checked, self._example, self.workload(method), compiling)


def _checked(
    name: str, build: Callable[[], Run], example: np.ndarray, wanted: list[np.ndarray]
) -> Engine | None:
    with suppress(Exception):  # the whole model makes the same check, and reports what is wrong
        run = build()
        if agree(apart(run, example), wanted):
            return Engine(name, run)
    return None
