"""The rewrites shrink a flow's graph, and change no graph's results."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch

from flowgauge.models.engines.onnx_runtime import OnnxEngine, convert
from flowgauge.models.families import family
from flowgauge.models.families.base import Architecture
from flowgauge.models.layers.weights import seeded

GAINS, MATRIX = torch.tensor([1.0, 2, 3, 4]), torch.arange(12.0).view(4, 3)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return tuple(self.function(x))


def operations(module, columns):
    """The converted graph's operations, once its results have matched torch's."""
    x = torch.randn(7, columns, generator=torch.Generator().manual_seed(0))
    graph = convert(module, "forward", x[:3].numpy())
    for found, wanted in zip(OnnxEngine(graph)(x.numpy()), module(x), strict=True):
        np.testing.assert_allclose(found, wanted.detach(), rtol=1e-4, atol=1e-4)
    return Counter(node.op_type for node in onnx.load_from_string(graph).graph.node)


@pytest.mark.parametrize("columns", [2, 5, 8])
def test_couplings_keep_their_halves_apart_and_share_one_sum(columns):
    with seeded(0):
        flow = family("realnvp").build(Architecture("realnvp", layers=6, hidden=8), columns, 0)
    generator = torch.Generator().manual_seed(0)
    for parameter in flow.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    counts = operations(flow, columns)
    assert [counts[kind] for kind in ("Split", "Concat", "ReduceSum", "MatMul")] == [1, 2, 1, 0]


NEAR_MISSES = {
    "parts of other widths": lambda x: torch.cat([x, x[:, :2].exp()], 1).split([2, 4], 1),
    "a join that is also a result": lambda x: [y := torch.cat([x, x.exp()], 1), *y.split([4, 4], 1)],
    "a join of rows": lambda x: torch.cat([x, x.exp()]).split([2, 2], 1),
    "a scaling that is also a result": lambda x: [y := x * GAINS, (y + GAINS) @ MATRIX],
    "shifts between scalings": lambda x: [((x + GAINS) * GAINS.flip(0) + GAINS) @ MATRIX],
    "scalings on both sides": lambda x: [((x * GAINS) @ MATRIX - GAINS[:3]) * GAINS[1:]],
    "a product taken from a constant": lambda x: [GAINS[:3] - x @ MATRIX],
    "two products": lambda x: [((x @ MATRIX) * GAINS[1:]) @ MATRIX.T + GAINS],
    "a product with a vector": lambda x: [(x * GAINS) @ GAINS],
    "a scaling that widens": lambda x: [(x[:, :1] * GAINS) @ MATRIX],
    "a scaling by the rows": lambda x: [(x * x.exp()) @ MATRIX],
    "sums down the rows": lambda x: [x.sum(0) + x.exp().sum(0) + x.abs().sum(0)],
    "sums that keep their axis": lambda x: [x + x.sum(1, True) + x.exp().sum(1, True) + x.abs().sum(1, True)],
    "a sum that is also a result": lambda x: [y := x.sum(1), y + x.exp().sum(1) + x.abs().sum(1) + x[:, 0]],
    "a subtotal that is a result": lambda x: [y := x.sum(1) + x.exp().sum(1), y + x.abs().sum(1) + y],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_graphs_that_nearly_match_a_rewrite_keep_their_results(name):
    assert operations(Function(NEAR_MISSES[name]), 4)
