"""Compiled code gives what torch gives, whatever the operations and their shapes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowgauge.models.engines.engine import Unsupported
from flowgauge.models.engines.native.engine import NativeEngine
from flowgauge.models.engines.native.loops import LONG_RANKING
from flowgauge.models.engines.onnx_runtime import convert


def compiled(method, rows, lanes=8, lone_rows=False):
    module = torch.nn.Module()
    module.method = lambda x: (method(x),)
    return NativeEngine(convert(module, "method", rows[:3]), lanes, lone_rows)


def numbers(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32))


def masked_product(x, width, size):
    weights = numbers(size, width).tril().flip(size % 2) / width**0.5
    return torch.nn.functional.linear(x.float(), weights, numbers(size))


def among_stored_rows(x, width, size):
    places = (x[:, :1].abs() * 3).clamp(max=4).long()
    offsets = torch.embedding(numbers(5, size * width), places).reshape(-1, size, width) - x[:, None].float()
    return ((offsets * offsets).sum(2)[:, None] @ offsets).flatten(1) / (size * width)


# Each takes [rows, width] to [rows, any width].
STEPS = [
    masked_product,
    among_stored_rows,
    lambda x, width, size: x.float() @ numbers(width).diag(),
    lambda x, width, size: x.double() @ numbers(width, size).double() / width**0.5,
    lambda x, width, size: torch.cat([x.sigmoid(), x[:, : size % width + 1].tanh()], 1),
    lambda x, width, size: x.repeat(1, 2)[:, width // 2 :].flip(1),
    lambda x, width, size: x.index_select(1, torch.arange(size) * 7 % width),
    lambda x, width, size: x.gather(1, (x > 0).long() * (width - 1)),
    lambda x, width, size: x - x.amax(1, True) + x.amin(1, True) * x.mean(1, True).tanh(),
    lambda x, width, size: x.logsumexp(1, True) - x.relu(),
    lambda x, width, size: torch.where(x > 0.5, (x.abs() + 1).log(), x.clamp(-1, 1).exp()),
    lambda x, width, size: x.topk(min(width, size), largest=size % 2 == 0)[0],
    lambda x, width, size: (x[:, :, None] * numbers(size)).amax(1),
    lambda x, width, size: torch.nn.functional.pad(x.clamp(-9, 9).sin(), [size % 3, 2]),
    lambda x, width, size: (x.t() * numbers(width, 1)).t(),
]
SIZES = st.sampled_from([1, 2, 3, 7, 8, 9, 16, 21, 40])


@given(
    SIZES,
    st.lists(st.tuples(st.sampled_from(STEPS), SIZES), min_size=1, max_size=4),
    st.sampled_from([8, 16]),
    st.booleans(),
)
def test_any_chain_of_operations_gives_torchs_numbers(width, steps, lanes, lone_rows):
    rows = numbers(37, width)
    widths, wanted = [], rows
    for step, size in steps:
        widths.append(wanted.shape[1])
        wanted = step(wanted, widths[-1], size)

    def chain(x):
        for (step, size), own_width in zip(steps, widths, strict=True):
            x = step(x, own_width, size)
        return x

    (found,) = compiled(chain, rows.numpy(), lanes, lone_rows)(rows.numpy())
    assert found.dtype == wanted.numpy().dtype
    sizes = 1 + wanted.abs().amax(1, True).numpy()
    np.testing.assert_allclose(found / sizes, wanted.numpy() / sizes, atol=1e-4)


@pytest.mark.parametrize("name", ["exp", "log"])
def test_exp_and_log_are_as_exact_as_float32_over_its_whole_range(name):
    sizes = np.r_[np.geomspace(1.2e-38, 3e38, 20_000), np.linspace(0, 87, 20_000), 200, np.inf, np.nan]
    rows = np.r_[sizes, -sizes][:, None].astype(np.float32)
    rows = rows[~((abs(rows[:, 0]) > 87) & (abs(rows[:, 0]) < 104))]  # where results leave the normal numbers
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(rows.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(compiled(getattr(torch, name), rows)(rows)[0], wanted, rtol=4e-7)


def test_sin_is_as_exact_as_float32():
    rows = np.linspace(-1000, 1000, 50_001, dtype=np.float32)[:, None]
    np.testing.assert_allclose(compiled(torch.sin, rows)(rows)[0], np.sin(rows.astype(float)), atol=3e-7)


@pytest.mark.parametrize("lone_rows", [False, True])
@pytest.mark.parametrize("count", [6, LONG_RANKING])
def test_of_equal_cells_the_first_is_the_largest(count, lone_rows):
    rows = np.random.default_rng(0).integers(3, size=(50, 20)).astype(np.float32)
    (found,) = compiled(lambda x: x.topk(count)[1], rows, lone_rows=lone_rows)(rows)
    np.testing.assert_array_equal(found, (-rows).argsort(kind="stable")[:, :count])


def test_a_gap_among_doubles_spoils_a_sum_even_if_its_weight_is_zero():
    rows = np.array([[1, np.nan], [1, 2], [np.inf, 2]])
    engine = compiled(lambda x: x @ torch.tensor([[2.0], [0.0]]).double(), rows)
    np.testing.assert_array_equal(engine(rows)[0], [[np.nan], [2], [np.inf]])


def test_no_index_reads_outside_its_table():
    table = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    engine = compiled(lambda x: torch.embedding(table, x.long()).flatten(1), np.zeros((3, 1)))
    (found,) = engine(np.array([[-5], [2], [1e9], [1e300], [-np.inf], [np.nan]]))
    assert found[:3].tolist() == [[1, 2], [3, 4], [3, 4]] and all(
        row in table.tolist() for row in found.tolist()
    )


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match=r"must have the shape \(2,\)"):
        compiled(torch.exp, np.zeros((3, 2)))(np.zeros((3, 1)))


@pytest.mark.parametrize("method", [lambda x: x.cumsum(1), lambda x: x @ torch.ones(2000, 1501)])
def test_other_operators_and_large_graphs_are_left_to_onnx_runtime(method):
    with pytest.raises(Unsupported):
        compiled(method, np.ones((3, 2000), np.float32))
