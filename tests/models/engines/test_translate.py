import numpy as np
import onnx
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
    ("matrix", "operator"),
    [
        (torch.tensor([[2.0, 0.0], [0.0, -3.0]]), "Mul"),
        (torch.tensor([[2.0, 1e-9], [0.0, -3.0]]), "MatMul"),
        (torch.eye(2, 3), "MatMul"),
        (torch.ones(2), "MatMul"),
        (torch.eye(2).double(), "MatMul"),
    ],
)
def test_only_a_product_with_a_diagonal_of_floats_becomes_a_scaling(matrix, operator):
    module, rows = torch.nn.Module(), torch.arange(6).reshape(3, 2).to(matrix.dtype)
    module.method = lambda x: (x @ matrix,)
    graph = translated(module, "method", rows.numpy())
    assert onnx.load_from_string(graph).graph.node[-1].op_type == operator
    np.testing.assert_allclose(OnnxEngine(graph)(rows.numpy())[0], rows @ matrix, rtol=1e-6)


@pytest.mark.parametrize(
    "method", [lambda x: x.cumsum(1), lambda x: torch.add(x, x, alpha=2), lambda x: x.view(x.shape[0], -1, 1)]
)
def test_other_operations_are_left_to_torch(method):
    module = torch.nn.Module()
    module.method = lambda x: (method(x),)
    assert translated(module, "method", np.ones((3, 2))) is None
