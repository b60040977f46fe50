"""Rules between a discrete column and a number: gaps, zeros, thresholds, list prices and numeric codes."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgauge
from flowgauge.models.engines.engine import agree
from flowgauge.training.options import Options
from flowgauge.training.table.fitting import Fitter
from flowgauge.training.table.scoring.codings import by_cut, encode
from flowgauge.training.table.scoring.levels import learnt_weights
from flowgauge.training.table.scoring.scorer import fit_ensemble
from flowgauge.training.table.selection.examples import read_examples
from tests.tables import parcel_mistakes, parcels
from tests.training.table.test_scoring import fit

FRESH = parcels(2000, seed=1)
MISTAKES = parcel_mistakes(FRESH)


@pytest.fixture(scope="module", params=[600, 3000])
def detector(request):
    return fit(parcels(request.param))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_broken_rule_is_flagged(detector, mistake):
    # A number between the training rows on either side of a threshold may have either class.
    assert np.mean(detector.predict(MISTAKES[mistake]) == -1) > 0.9


def test_normal_rows_keep_the_rate(detector):
    assert np.mean(detector.predict(FRESH) == -1) < 0.025


def test_a_few_wrong_flags_in_training_do_not_excuse_the_next():
    rows = parcels(6000)
    rows.loc[::1000, "is_heavy"] ^= True
    assert np.mean(fit(rows).predict(MISTAKES["flag"]) == -1) > 0.95


def test_a_new_product_or_a_missing_price_breaks_no_price_list():
    rows = parcels(3000)
    rows.loc[::20, "product"] = [f"only once {number}" for number in range(150)]
    rows.loc[1::20, "price"] = np.nan
    detector = fit(rows)
    assert np.mean(detector.predict(MISTAKES["price"]) == -1) > 0.9
    for excused in FRESH.assign(product="new"), FRESH.assign(price=np.nan):
        assert np.mean(detector.predict(excused) == -1) < 0.05


def test_every_engine_judges_the_rules_as_torch_does(detector, tmp_path):
    model = flowgauge.load(detector.save(tmp_path), device="cpu").model_
    wild = FRESH[:50].assign(kilos=np.resize([1e308, -1e308, np.nan, 1.5, 0], 50))
    wild = wild.assign(
        price=np.resize([np.nan, 1e308, 3], 50), product=np.resize(["new", None, "p1", "p2"], 50)
    )
    rows = model.schema.from_python(pd.concat([wild, *(rows[:50] for rows in MISTAKES.values())]))
    wanted = detector.model_.module.score(torch.tensor(rows)).numpy()
    assert np.isfinite(wanted).all() and agree([model.score(rows)], [wanted])
    model.compile_for_cpu()
    assert model.engine("score").name == "llvm" and agree([model.score(rows)], [wanted])


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9))
def test_a_cut_tells_its_two_sides_from_the_values_between(low, width):
    coding = by_cut(0, low, low + width)
    values = np.array([low - 1e12, low, low + width / 2, low + width, low + 1e12, np.nan])
    assert encode([coding], values[:, None])[coding].tolist() == [0, 0, 1, 2, 2, 4]


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([1e-300, 1.0, 1e300]), st.sampled_from([0.0, 0.5, 0.98]))
def test_rules_among_any_sizes_and_gaps_give_finite_scores_and_spare_their_own_rows(seed, scale, gaps):
    random = np.random.default_rng(seed)
    rows = parcels(300, random)
    rows[["kilos", "price", "tip"]] *= scale
    for name in random.choice(rows.columns, 3):
        rows[name] = rows[name].mask(random.random(300) < gaps)
    examples = read_examples(rows, Options())
    fitter = Fitter(examples, np.arange(300), Options())
    scorer = fit_ensemble(fitter.columns, fitter.rows, 0, learnt_weights()).scorer
    scores = scorer.score(torch.tensor(fitter.rows))
    assert scores.isfinite().all() and (scores > 8).double().mean() < 0.05
