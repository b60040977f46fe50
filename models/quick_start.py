"""Judge rows by a version's ONNX graph alone, for a job so short that importing torch would be most of it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flowgauge.models import store
from flowgauge.models.engines.cpu import cpu_engine
from flowgauge.models.engines.engine import Engine, Run, Unsupported, agree, apart
from flowgauge.models.host import has_cuda_driver, usable_cores
from flowgauge.models.judge import Judge, graphs_in
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import Reasons

if TYPE_CHECKING:
    from flowgauge.models.model import Model


def load_judge(folder: Path, device: str, compiles: bool = False) -> Judge:
    """The whole model, unless it would run on the CPU and its graph gives the outputs that torch gave.

    `compiles` spends a second on machine code for the graph.
    """
    folder, version = store.choose(folder)
    manifest, files = store.read(folder, version)

    @cache
    def whole() -> "Model":
        from flowgauge.models.model import Model

        return Model.from_files(folder, version, manifest, files, device)

    on_cpu = device == "cpu" or (device == "auto" and not has_cuda_driver())
    if on_cpu and "example_outputs" in manifest and (graph := graphs_in(files, ["evaluate"])["evaluate"]):
        with suppress(Unsupported):
            return GraphJudge(manifest, graph, compiles, whole)
    if compiles:
        whole().compile_for_cpu()
    return whole()


class GraphJudge(Judge):
    """Its one engine is for `evaluate`. Reasons come from the model that `whole` loads."""

    def __init__(
        self, manifest: Manifest, graph: bytes, compiles: bool, whole: Callable[[], "Model"]
    ) -> None:
        super().__init__(manifest)
        self._example, self._whole = self.schema.example(self.example_rows), whole
        native_from, has_encoder = 0 if compiles else None, self.schema.is_costly
        chunk_rows, lengths = self.chunk_rows("evaluate"), self.schema.lengths
        engine = cpu_engine(
            graph, self._checked, self._example, chunk_rows, usable_cores(), lengths, native_from, has_encoder
        )
        if engine is None:
            raise Unsupported("it does not give the outputs that torch gave")
        self._engine = engine

    def _checked(self, name: str, build: Callable[[], Run]) -> Engine | None:
        with suppress(Exception):  # the whole model makes the same check, and reports what is wrong
            run = build()
            if agree(apart(run, self._example), list(map(np.array, self.manifest["example_outputs"]))):
                return Engine(name, run)
        return None

    def engine(self, method: str) -> Engine:
        return self._engine

    def explain(self, rows: np.ndarray, top: int = 3) -> list[Reasons]:
        return self._whole().explain(rows, top)
