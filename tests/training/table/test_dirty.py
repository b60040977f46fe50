"""Training rows with anomalies among them: unlabelled, to be found, or known."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import flowgauge
from flowgauge import FlowDetector, InputError
from flowgauge.models import store
from flowgauge.models.table.module import rebuild
from flowgauge.training.offline.audit import audit
from flowgauge.training.options import Options
from tests.tables import mixed_rows, numeric_rows


def fit(rows, **options):
    return FlowDetector(random_state=0, layers=1, hidden=8, epochs=1, **options).fit(rows)


def flagged(detector, rows):
    return np.mean(detector.p_value(rows) <= 0.01)


def in_cents(rows, wrong):
    return rows.assign(load=rows["load"].fillna(50).where(wrong, rows["load"] / 100) * 100)


@pytest.fixture(scope="module")
def dirty():
    """Every 50th row is wrong."""
    return in_cents(mixed_rows(1500), np.arange(1500) % 50 == 7)


def test_contamination_keeps_mistakes_from_becoming_normal(dirty, caplog):
    detector, fresh = fit(dirty, contamination=0.02), mixed_rows(1000, seed=1)
    assert flagged(detector, in_cents(fresh, np.ones(1000, bool))) >= 0.9
    assert flagged(detector, fresh) <= 0.04
    assert 30 <= sum(detector.model_.manifest["training"]["left_out"].values()) <= 45
    assert "separate group" not in caplog.text


def test_training_says_when_the_top_rows_stand_apart_and_only_then(dirty, caplog):
    fit(mixed_rows(1500))
    assert "separate group" not in caplog.text
    fit(dirty)
    assert "look like a separate group" in caplog.text


def test_an_audit_ranks_the_mistakes_first_and_names_their_column(dirty):
    rows = pd.concat([dirty[:600]] * 2, ignore_index=True)  # each mistake has a twin to hide behind
    results = audit(rows, Options(), explained=24)
    top = results[results["rank"] <= 24]
    assert results["row"].tolist() == list(range(1, 1201))
    assert (top.index % 50 == 7).all() and set(top["reason_1"]) == {"load"}
    assert top["value_1"].tolist() == rows["load"][top.index].tolist()
    assert results["reason_1"].count() == 24


def subtle(count, seed):
    """Each of these lies where normal rows are fairly common too."""
    rows = numeric_rows(count, seed)
    rows[:, 2:] = [1.9, -1.9] + 0.15 * rows[:, 2:]
    return rows


def test_ten_labels_catch_their_kind_and_other_kinds_are_still_caught(tmp_path):
    table = pd.DataFrame(np.vstack([numeric_rows(1500), subtle(10, 1)])).add_prefix("x")
    marks = [None, 0, "0"] * 500 + [1] * 10
    plain, detector = (
        fit(table[:1500]),
        flowgauge.load(fit(table.assign(bad=marks), label="bad").save(tmp_path)),
    )
    assert detector.model_.schema.names == list(table)
    fresh, anomalies = numeric_rows(3000, seed=2), subtle(300, 3)
    assert flagged(detector, anomalies) > 0.5 + flagged(plain, anomalies)
    assert flagged(detector, fresh) <= 0.025
    assert flagged(detector, fresh + np.eye(4)[1] * 2) > 0.95

    manifest, files = store.read(tmp_path)
    rebuilt = rebuild(manifest, safetensors.torch.load(files[store.WEIGHTS]))
    rows = np.vstack([anomalies[:20], [np.nan, 1e30, 0, 0]])
    np.testing.assert_allclose(rebuilt.score(torch.tensor(rows)), -detector.score_samples(rows), 1e-3, 1e-3)
    assert detector.model_.engine("evaluate").name != "torchscript"


@pytest.mark.parametrize(
    ("options", "marks", "words"),
    [
        ({"label": "bad"}, 0, "marks no anomaly"),
        ({"label": "bad"}, "perhaps", "row 1, column 'bad': 'perhaps' is not a label"),
        ({"label": "good"}, 1, "'good' is absent"),
        ({"contamination": 2}, 0, "a share from 0 to below 0.5"),
        ({"segment": "bad", "ignore": ["bad"]}, 0, "'bad' is absent"),
    ],
)
def test_wrong_options_are_named(options, marks, words):
    with pytest.raises(InputError, match=words):
        fit(mixed_rows(100).assign(bad=marks), **options)
