"""Tables of many readings, which are also judged along the directions in which they vary most."""

import numpy as np
import pytest
import torch

import flowgauge
from flowgauge.models.table.column import Column
from flowgauge.training.table.columns import learn_column
from flowgauge.training.table.scoring import scorer
from flowgauge.training.table.scoring.levels import learnt_weights
from tests.tables import spectra
from tests.training.table.test_scoring import auroc, fit


def scorer_of(rows, **options):
    columns = [learn_column(Column(str(index)), values)[0] for index, values in enumerate(rows.T)]
    return scorer.fit_ensemble(columns, rows, 0, learnt_weights(), **options).scorer


@pytest.mark.parametrize("strays", [0, 30])
def test_a_new_mixture_shows_through_the_noise_of_every_band(strays, monkeypatch):
    rows = np.random.default_rng(0).permutation(np.r_[spectra(1500), spectra(strays, seed=3, mixed=True)])
    normal, mixed = (torch.tensor(spectra(500, seed=1, mixed=mixed)) for mixed in (False, True))
    principal = scorer_of(rows)
    monkeypatch.setattr(scorer, "are_readings", lambda *_: False)
    plain = scorer_of(rows)
    with_them, without = (
        auroc(lambda rows, one=one: -one.score(rows), normal, mixed) for one in (principal, plain)
    )
    assert with_them > without + 0.1


def test_narrow_or_very_wide_tables_small_counts_and_wandering_columns_are_no_readings():
    rows = spectra(300)
    assert scorer_of(rows).parts.principal is not None
    assert scorer_of(rows[:, :15]).parts.principal is None
    assert scorer_of(np.c_[rows[:, :20], rows[:, 20:] > 0]).parts.principal is None
    assert scorer_of(np.tile(rows, 22) * np.logspace(0, 9, 22 * 24)).parts.principal is None
    assert scorer_of(rows, wandering=range(9)).parts.principal is None


def test_a_wandering_column_does_not_move_the_principal_parts():
    principal, fresh = scorer_of(spectra(600), wandering=[5]), torch.tensor(spectra(50, seed=1))
    moved = fresh + 3 * (torch.arange(24) == 5)
    before, after = (principal.evidence(rows)[0][:, -2:] for rows in (fresh, moved))
    torch.testing.assert_close(after, before, rtol=1e-3, atol=1e-3)


def test_units_of_readings_do_not_matter():
    rows, fresh, units = spectra(1200), 1.2 * spectra(200, seed=1), np.logspace(-6, 9, 24)
    rescaled = fit((rows + 100) * units).score_samples((fresh + 100) * units)
    assert rescaled == pytest.approx(fit(rows + 100).score_samples(fresh + 100), abs=0.02)


def test_readings_with_gaps_keep_the_rate_and_score_alike_in_any_batch_and_engine(tmp_path):
    rows = spectra(8000)
    rows[np.random.default_rng(0).random(rows.shape) < 0.005] = np.nan
    detector, fresh = fit(rows[:4000]), rows[4000:]
    assert detector.model_.module.scorer.parts.principal is not None
    assert 0.002 < (detector.predict(fresh) < 0).mean() < 0.02
    wanted = detector.score_samples(fresh)[:30]
    loaded = flowgauge.load(detector.save(tmp_path), device="cpu")
    assert loaded.model_.engine("score").name == "onnxruntime"
    assert loaded.score_samples(fresh[:30]) == pytest.approx(wanted, abs=1e-3)
    assert [loaded.score_samples(row[None])[0] for row in fresh[:30]] == pytest.approx(wanted, abs=1e-3)
    assert loaded.compile().score_samples(fresh[:30]) == pytest.approx(wanted, abs=1e-3)
