import numpy as np
import pytest
import torch

from flowgauge import FlowDetector
from flowgauge.models.engines import torchscript
from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.engines.engine import agree
from flowgauge.models.engines.onnx_runtime import OPSET, OnnxEngine, only_output
from flowgauge.models.engines.translate import translate
from tests.tables import mixed_rows


def translated(module, method, example):
    rows = torch.tensor(example)
    return translate(torchscript.freeze(module, method, rows).graph, rows, OPSET)


@pytest.mark.parametrize("options", [{}, {"arch": "maf", "context": ["service"]}])
def test_sampling_translates_and_gives_torchs_rows_at_any_count(options):
    model = (
        FlowDetector(random_state=0, layers=2, hidden=16, epochs=2, **options).fit(mixed_rows(1000)).model_
    )
    noise = model.example("sample")
    graph = translated(model.module, "sample", noise[:3])
    for rows in (noise[:1], noise):
        wanted = torch_engine(model.module, "sample", model.device, 64).run(rows)
        assert agree(OnnxEngine(graph)(rows), wanted, share=0.9)
    assert agree(OnnxEngine(only_output(graph, 1))(noise), wanted[1:], share=0.9)


@pytest.mark.parametrize(
    "method", [lambda x: x.cumsum(1), lambda x: torch.add(x, x, alpha=2), lambda x: x.view(x.shape[0], -1, 1)]
)
def test_other_operations_are_left_to_torch(method):
    module = torch.nn.Module()
    module.method = lambda x: (method(x),)
    assert translated(module, "method", np.ones((3, 2))) is None
