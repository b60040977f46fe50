"""The GPU engine's rewrites leave fewer kernels, and change no results. They need no GPU."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from flowgauge import FlowDetector
from flowgauge.models.engines import torchscript
from flowgauge.models.engines.fusion import as_graph
from flowgauge.models.engines.kernels import with_fewer_kernels
from flowgauge.models.families import NAMES
from flowgauge.models.layers.weights import Dense, seeded
from tests.tables import mixed_rows, numeric_rows

CPU = torch.device("cpu")


class Tally(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.counts[operation.overloadpacket.__name__] += 1
        return operation(*arguments, **options or {})


def kernels(module, method, rows):
    """The rewritten method's operations, once its results have matched the module's."""
    run = getattr(with_fewer_kernels(module, method, CPU), method)
    with torchscript.running():
        with Tally() as tally:
            found = run(rows)
        torch.testing.assert_close(found, getattr(module, method)(rows), rtol=1e-4, atol=1e-4, equal_nan=True)
    return tally.counts


def trained(arch, table, layers):
    return (
        FlowDetector(arch, random_state=0, layers=layers, hidden=8, epochs=2, device="cpu").fit(table).model_
    )


@pytest.mark.parametrize("method", ["evaluate", "sample"])
def test_couplings_keep_their_halves_apart_and_need_no_separate_relu(method):
    model = trained("realnvp", numeric_rows(600), 6)
    counts = kernels(model.module, method, torch.tensor(model.example(method)))
    assert [counts[kind] for kind in ("cat", "relu", "_addmm_activation")] == [1, 0, 12]


@pytest.mark.parametrize("arch", ["auto", *NAMES])
def test_every_family_scores_the_same(arch):
    model = trained(arch, mixed_rows(1200), 2)
    assert kernels(model.module, "evaluate", torch.tensor(model.example("evaluate")))["_addmm_activation"]


@pytest.fixture(scope="module")
def searching_cells():
    return trained("auto", np.random.default_rng(0).normal(size=(6000, 12)), 1)


def test_the_nearest_cells_are_found_without_topk(searching_cells):
    counts = kernels(searching_cells.module, "score", torch.tensor(searching_cells.example("score")))
    assert [counts[kind] for kind in ("topk", "argmax")] == [0, 4]


def test_the_graph_that_is_compiled_scores_other_rows_alike(searching_cells):
    run = with_fewer_kernels(searching_cells.module, "score", CPU).score
    example = torch.tensor(searching_cells.example("score"))
    others = torch.randn(example.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    with torchscript.running():
        graph = as_graph(run, example)
        torch.testing.assert_close(
            graph(others), [searching_cells.module.score(others)], rtol=1e-5, atol=1e-5
        )
    assert "bmm" not in graph.code


class NearMisses(nn.Module):
    def __init__(self):
        super().__init__()
        with seeded(0):
            self.dense = Dense(4, 3)

    def forward(self, x):
        wider_parts = torch.cat([x, x[:, :2].exp()], 1).split([2, 4], 1)
        joined_rows = torch.cat([x[:, :2], x[:, 2:]], 0).split([1, 1], 1)
        widened_part = torch.cat([x, x.double()], 1).split([4, 4], 1)
        also_a_result = self.dense(x.exp())
        products = [also_a_result, also_a_result.relu(), self.dense(x[None]).relu()]
        without_bias = nn.functional.linear(x.abs(), self.dense.weight).relu()
        tops = [x.topk(2)[1], x.double().topk(2, largest=False)[1], x.double().topk(3, 0)[1]]
        return wider_parts, joined_rows, widened_part, products, without_bias, tops


def test_code_that_nearly_matches_a_rewrite_keeps_its_results():
    rows = torch.randn(7, 4, generator=torch.Generator().manual_seed(0))
    counts = kernels(NearMisses(), "forward", rows)
    assert [counts[kind] for kind in ("cat", "relu", "topk")] == [5, 3, 2]
