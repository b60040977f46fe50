"""A model whose engines run tiles and not whole images, and which can show where an image is unusual."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from flowgauge.models.calibration import Verdicts
from flowgauge.models.defects.maps import DefectMap, Finding
from flowgauge.models.defects.schema import DefectsSchema
from flowgauge.models.engines import onnx_runtime
from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.engines.engine import Engine
from flowgauge.models.model import Model

GPU_IMAGES = 32  # at once


class DefectsModel(Model):
    schema: DefectsSchema
    fast_methods = ("patches",)

    def example(self, method: str) -> np.ndarray:
        return self.schema.example_tiles(2) if method == "patches" else super().example(method)

    def _convert(self, method: str) -> bytes | None:
        # Not in the example's shape, so that the engine's check shows whether it takes any other.
        return onnx_runtime.convert(self.module, method, self.schema.example_tiles(2, (3, 6)), free_axes=3)

    def _prepare(self, method: str) -> Engine:
        if self.device.type == "cuda":  # a CUDA graph has one shape
            return torch_engine(self.module, method, self.device, GPU_IMAGES)
        return super()._prepare(method)

    def _run(self, method: str, rows: np.ndarray, job_rows: int = 0) -> list[np.ndarray]:
        return list(self.inspect(rows)[0][:2])

    def inspect(self, rows: np.ndarray, rate: float | None = None) -> tuple[Verdicts, list[Finding]]:
        engine = self.engine("patches")
        # torch has threads of its own
        threads = self.workload("patches").callers if engine.name == "onnxruntime" else 1
        together = GPU_IMAGES if self.device.type == "cuda" else 1
        log_prob, score, findings = self.schema.inspect(engine.run, rows, threads, together)
        p_value = self.calibration.p_values(score)
        return Verdicts(log_prob, score, p_value, self.calibration.is_ood(p_value, rate)), findings

    def with_maps(self) -> Self:
        return self

    def maps(self, findings: Sequence[Finding], rate: float | None = None) -> list[DefectMap]:
        """With boxes around what is flagged at `rate`, or at the model's own."""
        return [DefectMap.of(finding, self.calibration.threshold(rate)) for finding in findings]

    def judge_with_maps(self, rows: np.ndarray, rate: float | None) -> tuple[Verdicts, list[DefectMap]]:
        verdicts, findings = self.inspect(rows, rate)
        return verdicts, self.maps(findings, rate)


MODEL = DefectsModel
