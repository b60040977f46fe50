import numpy as np
import pandas as pd
import pytest

from flowgauge import FlowDetector
from flowgauge.training import near_copies
from flowgauge.training.near_copies import find_clumps
from tests.pictures import spots, tiny_backbone


def measured_again(count, width, noise, seed=0):
    """Rows, and for each the thing that it measures."""
    random = np.random.default_rng(seed)
    things = random.permutation(np.repeat(np.arange(count), random.integers(2, 11, count)))
    return random.normal(size=(count, width))[things] + noise * random.normal(
        size=(len(things), width)
    ), things


@pytest.mark.parametrize(("width", "noise"), [(4, 1e-3), (8, 0.03), (30, 0.1), (1000, 0.1), (8, 0)])
def test_the_clumps_are_the_things_that_were_measured(width, noise, monkeypatch):
    monkeypatch.setattr(near_copies, "REACH", 400)  # as if the table were large
    rows, things = measured_again(300, width, noise)
    clumps = find_clumps(rows)
    assert (pd.Series(clumps).groupby(things).nunique() == 1).mean() > 0.97
    assert clumps.max() > 280


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_are_close_by_chance_make_no_clumps(seed):
    random = np.random.default_rng(seed)
    for rows in (
        random.normal(size=(60, 3)),
        random.lognormal(sigma=3, size=(2000, 4)),
        random.integers(0, 10, (4000, 3)),
        random.normal(size=(2000, 1)) * [1, 2, 3],
        random.normal(size=(20, 5)).repeat(50, 0) + 0.01 * random.normal(size=(1000, 5)),
        np.full((100, 5), np.nan),
        np.empty((100, 0)),
    ):
        assert find_clumps(rows) is None


def test_the_rate_holds_for_new_things_when_each_was_measured_several_times():
    rows, fresh = measured_again(400, 8, 0.01)[0], np.random.default_rng(1).normal(size=(2000, 8))
    detector = FlowDetector(random_state=0, layers=1, hidden=8, epochs=1).fit(rows)
    assert "near copies kept together" in detector.model_.manifest["training"]["split"]
    assert np.mean(detector.p_value(fresh) <= 0.01) < 0.03
    assert np.mean(detector.p_value(fresh + 8 * np.eye(8)[0]) <= 0.01) > 0.95


def test_the_rate_holds_for_new_images_when_each_was_saved_several_times(tmp_path):
    pytest.importorskip("transformers", reason="needs the images extra")
    detector = FlowDetector(backbone=tiny_backbone(tmp_path), random_state=0, layers=1, hidden=8, epochs=1)
    detector.fit(spots(120).repeat(4, 0)).model_.fast_methods = ()
    assert "near copies kept together" in detector.model_.manifest["training"]["split"]
    assert np.mean(detector.predict(spots(400, seed=1)) < 0) < 0.04
