"""Tail counts name the column that moved, and normal rows stay within the share that is expected."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from flowgauge.models.table.column import Column
from flowgauge.service.monitoring.metrics import Exporter
from flowgauge.service.monitoring.shared_metrics import SharedMetrics
from flowgauge.service.monitoring.shown_columns import MAX_COLUMNS, ShownColumns
from flowgauge.service.monitoring.tails import Tails
from flowgauge.training.table.columns import learn_column

SHAPES = {
    "normal": lambda random, n: random.normal(size=n),
    "heavy": lambda random, n: random.lognormal(0, 3, n),
    "rounded": lambda random, n: random.normal(5, 0.2, n).round(1),
    "counts": lambda random, n: random.poisson(3, n).astype(float),
    "mostly 0": lambda random, n: random.gamma(4, 2, n) * (random.random(n) < 0.3),
    "nearly all 0": lambda random, n: random.gamma(4, 2, n) * (random.random(n) < 0.005),
    "capped": lambda random, n: random.normal(size=n).clip(max=-0.3),
    "rare flag": lambda random, n: (random.random(n) < 0.005).astype(float),
    "constant": lambda random, n: np.full(n, 0.1),
    "gaps": lambda random, n: np.where(random.random(n) < 0.5, np.nan, random.normal(size=n)),
    "far from 0": lambda random, n: random.normal(1e9, 1, n),
}


def tails_of(values, kind="number", **fields):
    return Tails([learn_column(Column("x", kind, **fields), values)[0]])


def share(tails, values):
    return tails.count(np.asarray(values)[:, None])[0] / len(values)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [30, 300, 5000])
def test_normal_rows_keep_to_the_expected_share(shape, rows):
    random, draw = np.random.default_rng(0), SHAPES[shape]
    all_tails = [tails_of(draw(random, rows)) for _ in range(40)]
    found = np.mean([share(tails, draw(random, 5000)) for tails in all_tails])
    expected = np.mean([tails.expected for tails in all_tails])
    assert found <= 1.25 * expected <= 1.25 * (0.02 + 3 / rows)
    if shape in ("normal", "heavy", "gaps", "far from 0"):
        assert found >= 0.75 * expected


@given(st.lists(st.sampled_from([0, 0.1, 7]) | st.floats(-1e6, 1e6, width=32), min_size=1, max_size=400))
def test_the_range_holds_98_percent_of_any_training_values(values):
    tails = tails_of(np.array(values))
    assert share(tails, values) <= min(0.02 + 1 / len(values), tails.expected[0])
    assert share(tails, [-1e7, 1e7, np.nan, np.nan]) == 0.5


@pytest.mark.parametrize("shape", ["rounded", "constant"])
def test_ties_stay_inside_through_float32(shape):
    values = SHAPES[shape](np.random.default_rng(0), 2000)
    assert share(tails_of(values), values.astype(np.float32)) == share(tails_of(values), values)


def test_a_value_that_was_rare_is_in_the_tail():
    assert share(tails_of(SHAPES["nearly all 0"](np.random.default_rng(0), 5000)), [0, 8]) == 0.5


def test_the_clock_and_empty_columns_have_no_tails():
    hours = np.random.default_rng(0).uniform(0, 24, 2000)
    assert share(tails_of(hours, "time_of_day"), [0, 23.999]) == 0
    assert share(tails_of(np.full(10, np.nan)), [1, np.nan]) == 0


def test_a_new_category_is_in_the_tail_unless_new_ones_are_common():
    names = [str(code) for code in range(100)]
    usual, scattered = np.arange(200.0) % 2, np.r_[np.arange(200.0) % 2, 2:100]
    assert share(tails_of(usual, "category", categories=names), [0, 1, 1, 2]) == 0.25
    assert share(tails_of(scattered, "category", categories=names), [0, 1, 1, 2]) == 0


@pytest.mark.parametrize("counter", ["tail_values", "missing_values", "unseen_values"])
def test_a_wide_table_has_bounded_series_that_include_the_column_that_moved(tmp_path, counter):
    shared, exporter = SharedMetrics(tmp_path), Exporter(tmp_path)
    columns = [{"model": "wide", "column": str(index)} for index in range(768)]
    counts = np.asarray(shared.cells(counter, columns))
    shared.cells("expected_tail_ratio", columns)

    def shown(name):
        families = text_string_to_metric_families(exporter.render().decode())
        (family,) = [family for family in families if family.name == f"flowgauge_{name}"]
        return {sample.labels["column"]: sample.value for sample in family.samples}

    assert len(shown(counter)) == MAX_COLUMNS
    counts += 20
    counts[700] += 70
    assert len(shown(counter)) == MAX_COLUMNS and shown(counter)["700"] == 90
    assert set(shown("expected_tail_ratio")) == set(shown("tail_values"))


def test_chance_makes_few_new_series_and_an_old_lead_hides_no_new_drift():
    random, chooser, ever_shown = np.random.default_rng(0), ShownColumns(), set()
    totals, rates = np.zeros(768), random.normal(20, 3, 768)
    totals[:100] = 1e5
    for minute in range(300):
        totals += random.poisson(rates)
        ever_shown |= chooser.choose(dict(enumerate(totals)), 60 * minute)
    assert len(ever_shown) < 1.5 * MAX_COLUMNS
    rates[700] = 90
    for minute in range(300, 305):
        totals += random.poisson(rates)
        shown = chooser.choose(dict(enumerate(totals)), 60 * minute)
    assert 700 in shown
