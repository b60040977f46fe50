"""Rules between a discrete column and a number: its gaps, its zeros, and thresholds that decide a class."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import flowgauge
from flowgauge.models.engines.engine import agree
from flowgauge.training.table.scoring.codings import by_cut, encode
from tests.training.table.test_scoring import fit


def parcels(count, seed=0):
    random = np.random.default_rng(seed)
    status = random.choice(["sent", "delivered", "returned"], count, p=[0.25, 0.6, 0.15])
    pays_cash, kilos = random.random(count) < 0.3, random.lognormal(0, 1, count)
    north, east = random.normal(size=(2, count)) * np.where(random.random(count) < 0.2, np.nan, 1)
    return pd.DataFrame(
        {
            "status": status,
            "refund": np.where(status == "returned", random.lognormal(3, 1, count).round(2), np.nan),
            "payment": np.where(pays_cash, "cash", "card"),
            "tip": random.gamma(3, size=count).round(2) * (~pays_cash & (random.random(count) < 0.6)),
            "kilos": kilos,
            "size": np.digitize(kilos, [0.5, 2, 4]),
            "is_heavy": kilos > 1.5,
            "north": north,
            "east": east,
        }
    )


FRESH = parcels(2000, seed=1)
MISTAKES = {
    "refund": FRESH[FRESH["status"] == "delivered"].assign(refund=20.0),
    "no refund": FRESH[FRESH["status"] == "returned"].assign(refund=np.nan),
    "cash tip": FRESH[FRESH["payment"] == "cash"].assign(tip=2.5),
    "size": FRESH[FRESH["size"] == 3].assign(size=2),
    "flag": FRESH.assign(is_heavy=~FRESH["is_heavy"]),
    "half a place": FRESH.dropna(subset="east").assign(north=np.nan),
}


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


def test_every_engine_judges_the_rules_as_torch_does(detector, tmp_path):
    model = flowgauge.load(detector.save(tmp_path), device="cpu").model_
    wild = FRESH[:50].assign(kilos=np.resize([1e308, -1e308, np.nan, 1.5, 0], 50))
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
