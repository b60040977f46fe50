import numpy as np
import pytest

import flowgauge
from tests.tables import mixed_rows


@pytest.fixture(scope="module")
def detector(mixed_model):
    return flowgauge.load(mixed_model)


def test_a_corrupted_cell_comes_first_with_a_sensible_expected_value(detector):
    for reasons in detector.explain(mixed_rows(20, seed=1).assign(load=95.0)):
        assert (reasons[0]["column"], reasons[0]["value"]) == ("load", 95.0)
        assert reasons[0]["expected"] is None or 40 < reasons[0]["expected"] < 60
        assert reasons[0]["contribution"] > reasons[1]["contribution"] >= reasons[2]["contribution"] >= 0


def test_ordinary_cells_that_contradict_each_other_are_explained(detector):
    row = {"bytes": 400, "service": "http", "seconds": 8.0, "load": 50.0, "fee": 0, "secure": True}
    assert detector.predict([row]) == [-1]
    reason = detector.explain([row], top=1)[0][0]
    assert reason["column"] == "seconds" and reason["expected"] == pytest.approx(np.log(400), abs=0.25)


def test_a_new_category_and_a_first_gap_are_explained(detector):
    row = {"bytes": 3000, "service": "smtp", "seconds": 8.0, "load": 50.0, "fee": 0, "secure": True}
    category, gap = (
        reasons[0] for reasons in detector.explain([row | {"service": "x"}, row | {"bytes": None}])
    )
    assert (category["column"], category["expected"]) == ("service", "smtp")
    assert (gap["column"], gap["value"]) == ("bytes", None) and 2400 < gap["expected"] < 3800


def test_several_wrong_cells_are_all_named(detector):
    rows = mixed_rows(40, seed=1).dropna()[:20]
    wrong = rows.assign(load=100 * rows["load"], seconds=100 * rows["seconds"], fee=100 * rows["fee"] + 900)
    for reasons, load in zip(detector.explain(wrong), rows["load"], strict=True):
        assert {reason["column"] for reason in reasons} == {"load", "seconds", "fee"}
        assert all(reason["contribution"] > 0 for reason in reasons)
        assert [reason["value"] for reason in reasons if reason["column"] == "load"] == [100 * load]


def test_in_a_wide_table_a_cell_that_is_ordinary_but_breaks_the_pattern_is_found():
    random = np.random.default_rng(0)
    rows = random.normal(size=(1220, 3)) @ random.normal(size=(3, 300)) + 0.02 * random.normal(
        size=(1220, 300)
    )
    detector = flowgauge.FlowDetector(random_state=0, layers=1, hidden=8, epochs=1).fit(rows[20:])
    wrong, culprits = rows[:20].copy(), random.integers(300, size=20)
    wrong[range(20), culprits] -= np.sign(wrong[range(20), culprits]) * rows.std(0)[culprits]
    assert np.mean([int(reasons[0]["column"]) for reasons in detector.explain(wrong)] == culprits) >= 0.9
