"""Training finds out whether rows are independent, and the false-alarm rate holds where they are not."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import flowgauge
from flowgauge import FlowDetector
from flowgauge.training.options import Options
from flowgauge.training.table.selection.examples import choose_split, drop_copies, read_examples
from tests.tables import mixed_rows


def fit(rows, **options):
    return FlowDetector(random_state=0, layers=1, hidden=8, epochs=1, **options).fit(rows)


def flagged(detector, rows):
    return np.mean(detector.p_value(rows) <= 0.01)


def noise(count, width=6, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(count, width))).add_prefix("x")


def sensors(count, seed=0):
    """Two columns wander slowly, and four are steady."""
    rows = noise(count, seed=seed)
    rows[["x0", "x1"]] = lfilter([0.05], [1, -0.999], rows[["x0", "x1"]], axis=0)
    return rows


def examples(table):
    return read_examples(table.reset_index(drop=True), Options())


def taking_turns(table):
    """The two halves interleaved, as two machines that log into one file."""
    return table.iloc[np.arange(len(table)).reshape(2, -1).T.flatten()]


ORDERS = {
    "shuffled": (lambda: mixed_rows(2000), "at random, since the rows look independent"),
    "sorted by a number": (
        lambda: mixed_rows(2000).sort_values("seconds"),
        "at random, since the file is sorted",
    ),
    "sorted downwards, gaps last": (
        lambda: mixed_rows(2000).sort_values("load", ascending=False),
        "at random",
    ),
    "sorted by text, then a number": (
        lambda: mixed_rows(2000).sort_values(["service", "bytes"]),
        "at random",
    ),
    "sorted by a flag": (lambda: mixed_rows(2000).sort_values("secure", kind="stable"), "at random"),
    "slow sensors": (lambda: sensors(2000), "in stretches of time, since rows resemble"),
    "machine after machine": (
        lambda: sensors(2000).assign(machine=np.repeat(list("abcd"), 500)),
        "in stretches",
    ),
    "shuffled, with timestamps": (
        lambda: (
            sensors(2000)
            .assign(at=pd.date_range("2024-01-01", periods=2000, freq="min"))
            .sample(frac=1, random_state=0)
        ),
        "in stretches of time, since in the order of their timestamps",
    ),
    "machines take turns": (lambda: taking_turns(sensors(2000)), "in stretches of time"),
}


@pytest.mark.parametrize("name", ORDERS)
def test_the_split_suits_the_order_and_says_why(name):
    table, words = ORDERS[name]
    assert choose_split(examples(table()), Options()).reason.startswith(words)


def repeated(table, seed=0):
    random = np.random.default_rng(seed)
    return table.iloc[
        random.permutation(np.repeat(np.arange(len(table)), random.integers(2, 11, len(table))))
    ]


@pytest.mark.parametrize(
    "table", [noise(300), noise(300, 1), mixed_rows(300)], ids=["numbers", "one", "mixed"]
)
def test_copies_are_left_out(table):
    assert len(drop_copies(examples(repeated(table)))) == pytest.approx(300, abs=5)


def test_copies_are_found_though_each_has_its_own_id_and_time():
    copies = repeated(noise(300))
    moments = pd.date_range("2024-01-01", periods=len(copies), freq="37min")
    assert len(drop_copies(examples(copies.assign(id=range(len(copies)), at=moments)))) == 300


@pytest.mark.parametrize(("width", "scale"), [(1, 20), (3, 1), (5, 0.7)])
def test_rows_that_are_equal_by_chance_are_kept(width, scale):
    assert len(drop_copies(examples((scale * noise(3000, width)).round()))) == 3000


def test_the_rate_holds_after_repeated_rows():
    detector = fit(repeated(noise(400, 12)))
    assert detector.model_.manifest["training"]["rows"] == 400
    assert flagged(detector, noise(3000, 12, seed=1)) <= 0.03


def test_the_rate_holds_on_later_readings_and_a_fault_in_a_steady_column_shows():
    rows = sensors(3500)
    detector, later = fit(rows[:2000]), rows[2000:]
    assert flagged(detector, later) <= 0.04
    assert flagged(detector, later.assign(x4=later["x4"] + 10)) > 0.95
    test = detector.model_.manifest["training"]["forward_test"]
    assert test["rows"] == 667 and test["low"] <= test["flagged"] / test["rows"] < test["high"]


def test_the_rate_holds_on_a_pumps_later_readings(shared_data):
    pump = pd.read_csv(shared_data / "series" / "skab_normal.csv")
    detector, later = fit(pump[:6000]), pump[6000:]
    assert flagged(detector, later) <= 0.04
    assert flagged(detector, later.assign(Voltage=later["Voltage"] / 2)) > 0.95


def test_a_sorted_file_is_as_sensitive_as_a_shuffled_one():
    rows, shifted = noise(1500), noise(1000, seed=1) + np.eye(6)[0] * 4
    assert flagged(fit(rows.sort_values("x0")), shifted) == pytest.approx(
        flagged(fit(rows), shifted), abs=0.15
    )


def test_the_rate_holds_on_new_patients_whose_names_are_not_modelled():
    patient = np.repeat(np.arange(260), 20)
    rows = (noise(260).iloc[patient].reset_index(drop=True) + 0.2 * noise(5200, seed=1)).sample(
        frac=1, random_state=0
    )
    rows["patient"] = [f"p{patient[at]}" for at in rows.index]
    detector, new = (
        fit(rows[rows.index < 1200], group="Patient"),
        rows[rows.index >= 1200].drop(columns="patient"),
    )
    assert flagged(detector, new) <= 0.03 and flagged(detector, new.assign(x0=20)) == 1


def test_the_rate_holds_in_each_segment_through_every_method(tmp_path):
    def trips(count, seed):
        site = np.random.default_rng(seed).choice(["big", "small", "tiny"], count, p=[0.85, 0.145, 0.005])
        return noise(count, 3, seed).mul(np.where(site == "big", 1, 3), axis=0).assign(site=site)

    detector = flowgauge.load(fit(trips(3000, 0), segment="site", false_alarm_rate=0.05).save(tmp_path))
    fresh = trips(8000, 1)
    flags = detector.p_value(fresh) <= 0.05
    rates = pd.Series(flags).groupby(fresh["site"]).mean()
    assert rates["big"] == pytest.approx(0.05, abs=0.025)
    assert rates["small"] == pytest.approx(0.05, abs=0.04)  # its few calibration rows leave an error of 0.015
    assert np.array_equal(flags, detector.predict(fresh) < 0)
    gross = pd.DataFrame({"x0": 1e3, "x1": 0, "x2": 0, "site": ["big", "tiny", "unknown", None]})
    assert (detector.p_value(gross) <= 0.01).all() and (detector.predict(gross) < 0).all()
