"""Judge rows by a version's ONNX graph alone, for a job so short that importing torch would be most of it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flowgauge.models import store
from flowgauge.models.engines.chunks import on_cores
from flowgauge.models.engines.engine import Engine, agree, apart
from flowgauge.models.engines.onnx_runtime import OnnxEngine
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
        for build in (_native, _onnx) if compiles else (_onnx,):
            with suppress(Exception):  # the whole model makes the same check, and reports what is wrong
                judge = GraphJudge(manifest, build(graph), whole)
                if judge.agrees_with_torch():
                    return judge
    return whole()


def _native(graph: bytes) -> Engine:
    from flowgauge.models.engines.native.engine import NativeEngine  # LLVM loads slowly

    return Engine("llvm", NativeEngine(graph))


def _onnx(graph: bytes) -> Engine:
    return Engine("onnxruntime", OnnxEngine(graph))


class GraphJudge(Judge):
    """Its one engine is for `evaluate`. Reasons come from the model that `whole` loads."""

    def __init__(self, manifest: Manifest, engine: Engine, whole: Callable[[], "Model"]) -> None:
        super().__init__(manifest)
        run = on_cores(engine.run, self.chunk_rows("evaluate"), usable_cores(), self.schema.lengths)
        self._engine, self._whole = Engine(engine.name, run), whole

    def agrees_with_torch(self) -> bool:
        found = apart(self._engine.run, self.schema.example(self.example_rows))
        return agree(found, list(map(np.array, self.manifest["example_outputs"])))

    def engine(self, method: str) -> Engine:
        return self._engine

    def explain(self, rows: np.ndarray, top: int = 3) -> list[Reasons]:
        return self._whole().explain(rows, top)
