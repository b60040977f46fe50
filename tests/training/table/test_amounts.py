"""Mistakes in amounts, also where the training rows hold gaps and a few such mistakes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import flowgauge
from flowgauge.models.engines.engine import agree
from flowgauge.training.table.scoring.levels import fit_surprises
from flowgauge.training.table.scoring.limits import MOST_STRAYS, fit_limits
from flowgauge.training.table.scoring.outcomes import ONE_PERCENT
from tests.tables import invoices
from tests.training.table.test_scoring import fit

FRESH = invoices(1000, seed=1)


def flagged(detector, rows):
    return np.mean(detector.predict(rows) == -1)


@pytest.fixture(scope="module")
def clean():
    return fit(invoices(3000))


@pytest.fixture(scope="module")
def with_gaps():
    rows = invoices(3000)
    rows.loc[::10, "price"] = rows.loc[3::10, "grams"] = np.nan
    return fit(rows)


@pytest.mark.parametrize("factor", [0, 0.5, 1.2, -1])
def test_a_wrong_product_is_flagged_however_small_the_amounts(clean, factor):
    assert flagged(clean, FRESH.assign(total=FRESH["total"] * factor)) > 0.99
    assert flagged(clean, FRESH) < 0.025


@pytest.mark.parametrize("factor", [0, 0.001])
def test_an_amount_far_below_the_smallest_is_flagged(clean, factor):
    assert flagged(clean, FRESH.assign(grams=FRESH["grams"] * factor)) > 0.99


@pytest.mark.parametrize("strays", [0, 3])
def test_a_negative_number_is_flagged_where_none_belongs_however_large_the_others(strays):
    rows = invoices(3000).assign(balance=np.random.default_rng(0).uniform(-1e9, 1e10, 3000).clip(0).round())
    rows.loc[: strays - 1, "balance"] = -1
    detector = fit(rows)
    assert flagged(detector, FRESH.assign(balance=-1)) > 0.99
    assert flagged(detector, FRESH.assign(balance=0)) < 0.05


def test_a_gap_excuses_only_the_relations_that_need_its_column(with_gaps):
    wrong = FRESH.assign(total=FRESH["total"] * 1.2)
    assert flagged(with_gaps, wrong) > 0.99
    assert flagged(with_gaps, wrong.assign(grams=np.nan)) > 0.99
    assert flagged(with_gaps, FRESH.assign(price=np.nan)) < 0.08


def test_a_slack_that_normal_rows_reach_now_and_then_does_not_outrank_a_novelty():
    slacks = torch.cat([torch.linspace(0, 1, 3964), torch.linspace(20, 40, 36)])[:, None]
    curves = fit_surprises(1 + slacks, [slacks], overshoot_nats=0.0)
    seen, unheard_of = curves(torch.tensor([[1.0, 0.0, 30.0], [1.0, 0.0, 3000.0]]))[:, 2]
    assert ONE_PERCENT < seen < 12 < unheard_of


def test_every_engine_reads_gaps_and_wild_amounts_as_torch_does(with_gaps, tmp_path):
    model, random = flowgauge.load(with_gaps.save(tmp_path), device="cpu").model_, np.random.default_rng(0)
    table = FRESH.astype({"items": float})
    for column in ("items", "price", "total", "grams"):
        table.loc[random.integers(1000, size=80), column] = random.choice([np.nan, 0, 1e-300, -5, 1e300], 80)
    rows = model.schema.from_python(table)
    wanted = with_gaps.model_.module.score(torch.tensor(rows)).numpy()
    assert np.isfinite(wanted).all() and agree([model.score(rows)], [wanted])
    assert model.engine("score").name == "onnxruntime"
    model.compile_for_cpu()
    assert model.engine("score").name == "llvm" and agree([model.score(rows)], [wanted])


@pytest.mark.parametrize("mistake", [{"stars": 0}, {"grams": 0.5}])
def test_a_few_mistakes_in_training_do_not_excuse_the_next(mistake):
    rows = invoices(6000).astype({"grams": float})
    rows.loc[::1000, list(mistake)] = list(mistake.values())
    detector = fit(rows)
    assert flagged(detector, FRESH.assign(**mistake)) > 0.95
    assert flagged(detector, FRESH) < 0.025


@given(
    arrays(np.float32, (8, 2), elements=st.floats(-50, 50, width=32)),
    st.integers(0, 8),
    st.sampled_from([1, 0.1, 0]),
)
def test_few_training_rows_pass_a_limit_and_no_more_than_its_surprise_says(odd, count, spread):
    values = spread * torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))
    values[:count] = torch.tensor(odd[:count])
    negatives = (values[:, :1] < -5).float()
    limits = fit_limits(values[:, :1], values[:, 1:], negatives, torch.arange(2000))
    nats = limits(torch.cat([values, negatives], 1))
    share = (nats > 1e-3).double().mean()
    assert nats.isfinite().all() and share <= 4 * MOST_STRAYS
    assert share <= 1.001 * (-nats.max()).exp()


def test_a_rare_group_of_normal_rows_stays_below_a_novelty():
    usual = torch.rand(2000, 1, generator=torch.Generator().manual_seed(0)) * 30 + 1
    usual[:16] = 1e7
    curves = fit_surprises(usual, [], overshoot_nats=0.0)
    group, gross = curves(torch.tensor([[1e7, 0.0], [1e25, 0.0]]))[:, 0]
    assert group < 11 and gross > 20
