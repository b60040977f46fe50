"""Which engine runs a batch."""

import numpy as np
import pytest
import torch

from flowgauge.models.engines import choice, cpu
from flowgauge.models.engines.choice import fastest_engine
from flowgauge.models.engines.chunks import Workload
from flowgauge.models.engines.engine import Engine

EXAMPLE = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(("gpu_seconds", "cpu_rows"), [(0.5, 0), (1.5, 1), (100, 64), (1e6, 256)])
def test_the_cpu_keeps_the_batches_that_it_is_quicker_at(gpu_seconds, cpu_rows, monkeypatch):
    on_cpu, on_gpu = (Engine(name, lambda rows, name=name: [name]) for name in ("cpu", "gpu"))
    monkeypatch.setattr(choice, "seconds", lambda run, rows: len(rows) if run is on_cpu.run else gpu_seconds)
    monkeypatch.setattr(
        choice, "_checked", lambda name, *_, **__: on_cpu if name == "onnxruntime" else on_gpu
    )
    engine = fastest_engine(Doubler(), "evaluate", EXAMPLE, b"graph", torch.device("cuda"), Workload(256, 1))
    assert (engine.name, engine.cpu_rows) == ("gpu", cpu_rows)
    found = [engine.run(np.zeros((count, 2)))[0] for count in range(1, 301)]
    assert found == ["cpu"] * cpu_rows + ["gpu"] * (300 - cpu_rows)


class Doubler(torch.nn.Module):
    def evaluate(self, rows):
        return (2 * rows,)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (MemoryError(), "MemoryError"),
        (RuntimeError(" \n"), "RuntimeError"),
        (RuntimeError("Traceback:\n  the cause\n"), "the cause"),
    ],
)
def test_torch_takes_over_from_an_engine_that_fails(error, reason, monkeypatch, caplog):
    def fail(graph, helpers):
        raise error

    monkeypatch.setattr(cpu, "OnnxEngine", fail)
    monkeypatch.setattr(choice.logger, "handlers", [caplog.handler])
    engine = fastest_engine(Doubler(), "evaluate", EXAMPLE, b"graph", torch.device("cpu"), Workload(256, 1))
    assert engine.name == "torchscript"
    np.testing.assert_array_equal(engine.run(EXAMPLE)[0], 2 * EXAMPLE)
    assert caplog.messages[-1].endswith(f"failed its check: {reason}")
