"""What a model of a time series flags, and the reasons that it gives."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import flowgauge
from flowgauge import FlowDetector, InputError
from tests.series import fleet, sensors

TINY = {"random_state": 0, "layers": 1, "hidden": 16, "epochs": 2}
LATER = sensors(400, seed=7, start="2025-04-01").assign(machine="a")
FAULT = np.arange(200, 300)


@pytest.fixture(scope="module")
def detector(fleet_model):
    return flowgauge.load(fleet_model)


def test_later_normal_rows_are_flagged_at_about_the_rate_in_known_and_new_machines(detector):
    rows = fleet(2000, {"a": 0, "b": 30, "new": 45}, seed=10)
    assert (
        rows.assign(flagged=detector.predict(rows) < 0).groupby("machine")["flagged"].mean() < 0.025
    ).all()
    training = detector.model_.manifest["training"]
    assert "stretches of time" in training["split"]
    assert training["forward_test"]["low"] < 0.02 and training["forward_test"]["rows"] == 750


@pytest.mark.parametrize(
    ("column", "fault", "change"),
    [
        ("temperature", lambda x: x + 5, "level up"),
        ("temperature", lambda x: x + 30, "level up"),  # which is usual for the other machine
        ("current", lambda x: x - 3, "level down"),
        ("temperature", lambda x: np.full(len(x), x[0]), "stuck"),
        ("temperature", lambda x: x + np.random.default_rng(0).normal(0, 1.5, len(x)), "noisy"),
        ("flow", lambda x: 50 + 10 * np.sin(FAULT * 2 * np.pi / 9), None),
        ("mode", lambda x: np.full(len(x), "off"), "new value"),
    ],
)
def test_a_lasting_fault_is_flagged_and_named(detector, column, fault, change):
    rows = LATER.copy()
    rows.loc[FAULT, column] = fault(rows.loc[FAULT, column].to_numpy())
    flagged = FAULT[detector.predict(rows)[FAULT] < 0]
    assert len(flagged) > 60
    reasons = detector.explain(rows, top=1)
    named = Counter((reasons[row][0]["column"], change and reasons[row][0]["change"]) for row in flagged)
    assert named.most_common(1)[0][0] == (column, change)


def test_a_jump_within_the_usual_range_is_flagged_with_the_value_that_was_expected(detector):
    rows = LATER.copy()
    rows.loc[198, "flow"] -= 12  # from the top of the cycle to its middle
    reasons = detector.explain(rows, top=4)[198]
    assert (reasons[0]["column"], reasons[0]["change"], detector.predict(rows)[198]) == (
        "flow",
        "jump down",
        -1,
    )
    assert reasons[0]["expected"] == pytest.approx(60, abs=1.5)
    assert sum(r["contribution"] for r in reasons) == pytest.approx(-detector.score_samples(rows)[198], 1e-3)


def test_an_alarm_ends_soon_after_its_fault_though_the_window_still_holds_it(detector):
    rows, window = LATER.copy(), detector.model_.schema.history_rows
    rows.loc[200:230, "current"] += np.random.default_rng(0).normal(0, 5, 31)
    flagged, scores = detector.predict(rows) < 0, -detector.score_samples(rows)
    aftermath = slice(230 + window * 5 // 8, 225 + window)  # past the lags and the short window
    assert flagged[205:230].mean() > 0.9 and flagged[aftermath].mean() < 0.2
    assert scores[aftermath].min() > np.median(scores[:200])


def test_one_sensor_among_many_that_changes_its_rhythm_is_flagged():
    random, steps = np.random.default_rng(0), np.arange(2000)
    rows = pd.DataFrame(random.normal(size=(2000, 7))).add_prefix("x").assign(step=steps)
    rows["wave"] = np.sin(steps / np.where(steps < 1850, 5, 2.5)) + 0.2 * random.normal(size=2000)
    flagged = FlowDetector(time="step", **TINY).fit(rows[:1500]).predict(rows)[1500:] < 0
    assert flagged[:350].mean() < 0.03 and flagged[350:].mean() > 0.8


def test_a_short_history_and_pauses_raise_no_more_alarms(detector):
    rows = sensors(3000, seed=8).assign(machine="a")
    pieces = rows[np.arange(3000) % 150 < np.arange(3000) // 150 + 5]
    thinned = rows[np.random.default_rng(0).random(3000) < 0.8]
    for part in (pieces, thinned):
        assert np.mean(detector.predict(part) < 0) < 0.025
    assert detector.predict(rows[:1].assign(temperature=150.0))[0] == -1


@pytest.mark.parametrize("value", [1e30, -1e300, np.nan])
def test_a_wild_value_is_flagged_and_leaves_every_output_finite(detector, value):
    rows = LATER.copy()
    rows.loc[100, "flow"] = value
    scores = detector.score_samples(rows)
    assert np.isfinite([scores, detector.log_prob(rows)]).all() and detector.predict(rows)[100] == -1
    np.testing.assert_allclose(scores[:100], detector.score_samples(LATER)[:100], atol=1e-4)


def test_a_level_that_is_usual_only_at_another_hour_is_flagged():
    times = pd.date_range("2025-01-01", periods=2600, freq="5min")
    wave = np.sin(2 * np.pi * np.arange(2600) / 288)
    rows = pd.DataFrame({"load": 10 * wave + np.random.default_rng(0).normal(size=2600)}, times.rename("at"))
    detector = FlowDetector(time="at", window=16, **TINY).fit(rows[:2000])
    assert np.mean(detector.predict(rows[2000:]) < 0) < 0.04
    assert np.mean(detector.predict(rows[2000:].shift(freq="12h")) < 0) > 0.6


def test_a_sensor_that_wanders_off_is_not_flagged_but_a_jump_in_it_is():
    walk = np.random.default_rng(0).normal(size=(6000, 2)).cumsum(0)
    rows = pd.DataFrame(walk, columns=["x", "y"]).assign(step=np.arange(6000))
    detector = FlowDetector(time="step", **TINY).fit(rows[:1500])
    assert np.mean(detector.predict(rows[1500:]) < 0) < 0.03
    rows.loc[4000:, "x"] += 10
    assert detector.predict(rows)[4000] == -1


def test_log_prob_is_a_density_of_the_row_given_its_past_and_samples_follow_it():
    random = np.random.default_rng(0)
    values = np.where(random.random(1500) < 0.2, 0, sensors(1500)["flow"])  # a point mass among the numbers
    rows = pd.DataFrame({"t": np.arange(1500), "x": values})
    detector = FlowDetector(time="t", window=24, **TINY).fit(rows)
    model, grid = detector.model_, np.r_[0, np.linspace(-400, 500, 18_001) + 0.01]
    for history in (rows[-24:], rows[:0]):
        windows = np.repeat(
            model.schema.with_history(history, pd.DataFrame({"t": [1500], "x": 1.0})), len(grid), 0
        )
        windows[:, 0] = grid
        density = np.exp(model.log_prob(windows))
        assert density[0] + density[1:].sum() * 0.05 == pytest.approx(1, abs=0.01)
    drawn, log_prob = model.forecast(20, 0, 1.0, None, rows)
    assert drawn["t"].tolist() == list(range(1500, 1520))
    np.testing.assert_allclose(detector.log_prob(pd.concat([rows, drawn]))[1500:], log_prob, atol=1e-3)


def test_a_forecast_continues_the_cycle_and_takes_its_context():
    rows = sensors(1224)
    detector = FlowDetector(time="time", context=["mode"], **TINY).fit(rows[:1200])
    drawn = detector.sample(24, seed=0, history=rows[:1200], context={"mode": "manual"})
    assert drawn["time"].tolist() == rows["time"][1200:].tolist() and set(drawn["mode"]) == {"manual"}
    assert np.abs(drawn["flow"].to_numpy() - rows["flow"][1200:]).mean() < 1.5


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (sensors(30), {}, "at least 50 rows"),
        (sensors(100), {"window": 50}, "allow at most 16"),
        (sensors(100), {"time": "tiem"}, "is 'time' meant"),
        (sensors(100), {"time": "mode"}, "needs timestamps or numbers"),
        (sensors(100).assign(time=5), {}, "never advances"),
        (sensors(100).assign(time=[*range(99), None]), {}, "row 100, column 'time'"),
        (sensors(100).assign(unit=[None, *"a" * 99]), {"series": "unit"}, "row 1, column 'unit'"),
        (sensors(100), {"group": "mode"}, "--series"),
        (sensors(100), {"time": None, "kind": "series"}, "needs --time"),
    ],
)
def test_what_cannot_be_a_time_series_is_refused_with_the_cause(rows, options, message):
    with pytest.raises(InputError, match=message):
        FlowDetector(**{"time": "time"} | options).fit(rows)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (sensors(50), {"window": 1}),
        (sensors(200).assign(unit=np.arange(200) // 4), {"series": "unit"}),
        (sensors(200)[["time", "mode"]].assign(always=3.0, never=np.nan), {}),
        (sensors(200).assign(time=np.random.default_rng(0).exponential(size=200).cumsum().round(1)), {}),
        (sensors(200).assign(flow=lambda rows: rows["flow"].where(rows.index % 3 == 0) * 1e200), {}),
        (sensors(200).assign(bad=np.arange(200) // 10 == 5), {"label": "bad"}),
    ],
)
def test_odd_series_train_score_explain_and_forecast(rows, options):
    detector = FlowDetector(time="time", **TINY | options).fit(rows)
    detector.model_.fast_methods = ()  # converting takes longer than all the rest
    assert np.isfinite([detector.log_prob(rows), detector.score_samples(rows)]).all()
    assert np.mean(detector.predict(rows) < 0) < 0.1
    assert len(detector.explain(rows[:3])) == len(detector.sample(3, history=rows[:2])) == 3
