"""A column that runs on, wanders or gains values raises no false alarms, and hides no fault in the others."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgauge
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.table.selection.examples import choose_split, drop_running, read_examples
from flowgauge.training.text.examples import open_texts
from tests.training.table.selection.test_selection import fit, flagged, noise

N = 1500
random = np.random.default_rng(0)
STEPS = np.arange(N)
TIMES = pd.date_range("2026-01-01", periods=N, freq="15min")
TRUCKS = random.choice(list("abcdef"), N)
METER = 1000 + random.gamma(9, 0.1, N).cumsum().round(1)


def left_out(table, **options):
    return set(drop_running(read_examples(table.reset_index(drop=True), Options(**options))).ignored)


# The first column of each must be left out, whether or not the rows have timestamps.
RUNNING = {
    "a meter": {"kwh": METER},
    "a meter with gaps": {"kwh": np.where(STEPS % 7, METER, np.nan)},
    "an uptime with a reset": {"up": 900 * (STEPS - 300 * (STEPS >= 300))},
    "a seldom counter": {"errors_total": random.poisson(0.05, N).cumsum()},
    "bytes in bursts": {"rx": random.lognormal(10, 1.8, N).cumsum().round()},
    "the odometers of a fleet": {
        "km": pd.Series(random.gamma(2, 9, N)).groupby(TRUCKS).cumsum(),
        "truck": TRUCKS,
    },
    "an id run together": {"orderid": np.sort(random.choice(90 * N, N, replace=False))},
    "a filtered index, shuffled": {"line": random.choice(2 * N, N, replace=False)},
    "numbered customers": {"customer_id": random.integers(1000, 1900, N)},
    "this year": {"year": TIMES.year},
    "two months by name": {"month": np.where(STEPS < 900, "Dec", "Jan")},
}
# Without timestamps, these could be a file that is sorted.
RUNNING_IN_TIME = {
    "free space": {"free": 9e5 - random.exponential(20, N).cumsum()},
    "a meter that drops out": {"kwh": np.where(STEPS % 199, METER, 0)},
    "a build number": {"build": 100 + STEPS // 150},
    "a version": {"version": [f"v{step // 200}" for step in STEPS]},
}
STAYING = {
    "a tank that is refilled": {"level": 100 - STEPS % 130 * 0.7},
    "the fuel of a fleet": {"fuel": pd.Series(STEPS).groupby(TRUCKS).cumcount() % 40 * -1.5, "truck": TRUCKS},
    "a setting that rose twice": {"setting": 20 + STEPS // 500},
    "a slow sensor": {"celsius": random.normal(size=N).cumsum()},
    "numbered stores": {"store_id": random.integers(1, 60, N)},
    "measurements named like dates": {"year_1990": random.normal(size=N), "per_day": random.poisson(3, N)},
}


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("name", RUNNING)
def test_a_column_that_runs_on_is_left_out(name, dated):
    table = noise(N, 2).assign(**RUNNING[name], **({"at": TIMES} if dated else {}))
    assert left_out(table) == {next(iter(RUNNING[name]))}


@pytest.mark.parametrize("name", RUNNING_IN_TIME)
@pytest.mark.parametrize(
    "clock", [TIMES, TIMES.strftime("%Y-%m-%d"), 1_790_000_000 + 900 * STEPS], ids=["times", "dates", "epoch"]
)
def test_times_tell_a_column_that_runs_on_from_a_sorted_one(name, clock):
    table = noise(N, 2).assign(**RUNNING_IN_TIME[name])
    assert not left_out(table)
    assert left_out(table.assign(at=clock)) - {"at"} == set(RUNNING_IN_TIME[name])
    assert not left_out(table.assign(at=TIMES[0]))


def test_timestamps_show_it_in_a_shuffled_file_and_a_type_keeps_it():
    table = noise(N, 2).assign(kwh=METER, at=TIMES).sample(frac=1, random_state=0)
    assert left_out(table) == {"kwh"}
    assert not left_out(table, types={"kwh": "number"})


@pytest.mark.parametrize("name", STAYING)
def test_a_column_that_comes_round_again_stays(name):
    assert not left_out(noise(N, 2).assign(**STAYING[name], at=TIMES))


def test_a_table_of_counters_alone_keeps_them():
    assert not left_out(pd.DataFrame({"kwh": METER, "at": TIMES}))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(["uniform", "normal", "lognormal", "exponential"]),
    st.integers(20, 3000),
    st.integers(0, 6),
    st.integers(0, 99),
)
def test_a_sorted_measurement_stays(distribution, count, decimals, seed):
    draws = getattr(np.random.default_rng(seed), distribution)(size=count)
    assert not left_out(noise(count, 2).assign(weight=np.sort(50 * draws).round(decimals)))


def test_the_rate_holds_beside_a_meter_which_requests_need_not_send():
    rows = noise(N, 3).assign(kwh=METER, at=TIMES.floor("D"))
    with pytest.warns(UserWarning, match="'kwh'.*running total"):
        detector = fit(rows[:1000].drop(columns="at"))
    assert flagged(detector, rows[1000:]) <= 0.03
    assert flagged(detector, noise(200, 3, seed=1) + np.eye(3)[0] * 7) > 0.95


def products(count, new_share):
    """Each new product is on sale for a short while."""
    random = np.random.default_rng(1)
    recent = 100 + np.arange(count) // 100 + random.integers(0, 3, count)
    numbers = np.where(random.random(count) < new_share, recent, random.integers(0, 30, count))
    return [f"p{number * 7919 % 1009}" for number in numbers]


def test_rare_categories_are_not_taken_for_new_ones():
    rows = noise(3000, 2).assign(
        product=[f"p{number}" for number in np.random.default_rng(0).zipf(1.3, 3000)]
    )
    assert choose_split(read_examples(rows, Options()), Options()).reason.startswith("at random")


@pytest.mark.parametrize(
    "wandering",
    [np.arange(3000) / 200 + random.normal(size=3000), products(3000, 0.1), products(3000, 0.9)],
    ids=["a trend", "some new products", "mostly new products"],
)
def test_a_column_that_wanders_hides_no_fault_in_the_others(wandering, tmp_path):
    rows = noise(3000, 3).assign(
        pay=np.random.default_rng(2).choice(["card", "cash"], 3000), moving=wandering
    )
    detector, later = flowgauge.load(fit(rows[:2000]).save(tmp_path)), rows[2000:]
    assert detector.model_.manifest["training"]["split"].endswith("gross errors only: 'moving'")
    assert flagged(detector, later) <= 0.03
    assert flagged(detector, later.assign(x0=later["x0"] + 6)) > 0.9
    assert flagged(detector, later.assign(pay="cheque")) == 1
    if rows["moving"].dtype.kind == "f":
        assert flagged(detector, later.assign(moving=later["moving"] * 100)) == 1


def test_a_sensor_that_was_down_for_a_while_hides_no_novelty():
    rows = noise(2000, 3).assign(pay=np.random.default_rng(2).choice(["card", "cash"], 2000))
    rows["x0"] = rows["x0"].rolling(5, min_periods=1).mean()
    rows.loc[900:960, "x1"] = np.nan
    detector = fit(rows[:1500])
    assert flagged(detector, rows[1500:]) <= 0.03
    assert flagged(detector, rows[1500:].assign(pay="cheque")) == 1


def test_a_meter_is_left_out_beside_texts_too():
    rows = noise(N, 2).assign(kwh=METER, note=[f"reading {step} was taken" for step in STEPS])
    texts = open_texts(TrainingData(rows), Options(types={"note": "text"}))
    assert list(texts.ignored) == ["kwh"]
