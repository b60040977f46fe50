"""Tables as users have them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgauge
from flowgauge import FlowDetector, InputError
from tests.tables import mixed_rows


def quick(arch="auto", **parameters):
    return FlowDetector(arch, **{"random_state": 0, "layers": 2, "hidden": 16, "epochs": 3} | parameters)


def orders(count, start=0):
    random = np.random.default_rng(start)
    numbers = np.arange(start, start + count)
    moments = pd.Timestamp("2025-01-01") + pd.to_timedelta(numbers * 1801, "s")
    return pd.DataFrame(
        {
            "number": numbers,
            "customerId": random.integers(0, 10**9, count),
            "token": [f"t{number:x}" for number in numbers],
            "batch": [f"b{number // 50}" for number in numbers],
            "placed": moments,
            "due": moments.strftime("%Y-%m-%d"),
            "created_at": 1.7e9 + numbers * 1.5,
            "amount": random.lognormal(3, 2, count).round(2),
            "items": random.poisson(2, count),
            "share": random.beta(1, 1, count),
            "city": [f"c{rank}" for rank in random.zipf(1.4, count)],
            "currency": "EUR",
            "version": 3.1,
            "note": None,
        }
    )


@pytest.fixture(scope="module")
def shop():
    with pytest.warns(UserWarning, match="is left out"):
        return quick().fit(orders(3000))


@pytest.fixture(scope="module", params=["auto", "realnvp"])
def web(request, mixed_model, mixed_table):
    return flowgauge.load(mixed_model) if request.param == "auto" else quick("realnvp").fit(mixed_table)


def test_identifiers_and_timestamps_do_not_make_later_rows_alarms(shop):
    assert set(shop.model_.manifest["training"]["ignored"]) == {
        "number",
        "customerId",
        "token",
        "batch",
        "created_at",
    }
    assert (shop.predict(orders(2000, start=50_000)) == -1).mean() < 0.03


@pytest.mark.parametrize("change", [{"currency": "USD"}, {"version": 3.2}, {"note": 1}, {"items": np.nan}])
def test_what_never_happened_in_training_is_flagged(shop, change):
    assert (shop.predict(orders(20, start=7).assign(**change)) == -1).all()


def test_a_new_value_is_normal_in_a_column_that_keeps_bringing_them(shop):
    assert (shop.predict(orders(200, start=7).assign(city="elsewhere")) == -1).mean() < 0.1


def test_samples_are_valid_values_of_the_users_types_and_not_stored_rows(shop):
    table, samples = orders(3000), shop.sample(1000, seed=0)
    assert list(samples) == [
        "placed",
        "due",
        "amount",
        "items",
        "share",
        "city",
        "currency",
        "version",
        "note",
    ]
    assert samples["items"].dtype == np.int64 and samples["items"].min() == 0
    assert samples.amount.min() >= 0 and samples.amount.equals(samples.amount.round(2))
    assert samples.share.between(0, 1).all() and samples.share.isin(table.share).sum() == 0
    assert samples.placed.dtype.kind == "M" and samples.note.isna().all()
    assert (
        set(samples.city) <= {*table.city, "(other)"}
        and set(samples.currency) == {"EUR"}
        and set(samples.version) == {3.1}
    )
    assert (shop.predict(samples) == -1).mean() < 0.1


def test_a_type_can_be_overridden():
    detector = quick("realnvp", types={"NUMBER": "number", "items": "category"}, ignore=["city"]).fit(
        orders(1200)
    )
    kinds = {column.name: column.kind for column in detector.model_.schema.columns}
    assert (kinds["number"], kinds["items"], "city" in kinds) == ("number", "category", False)


def test_durations_are_seconds():
    waits = pd.to_timedelta(np.random.default_rng(0).normal(60, 5, 1100), "s")
    detector = quick("realnvp").fit(pd.DataFrame({"wait": waits}))
    assert list(detector.predict([{"wait": 61}, {"wait": 120}])) == [1, -1]


def test_a_sorted_measurement_is_not_taken_for_a_counter():
    heights = np.sort(np.random.default_rng(0).normal(170, 9, 1100))
    table = pd.DataFrame({"height": heights, "rounded": heights.round().astype(int)})
    assert quick("realnvp").fit(table).model_.schema.names == ["height", "rounded"]


def test_columns_match_by_name_in_any_order_case_and_company(web):
    table = mixed_rows(50, seed=1)
    other = table[table.columns[::-1]].rename(columns=str.upper).assign(label=1)
    other["SERVICE"] = " " + other.SERVICE.str.title()
    np.testing.assert_array_equal(web.score_samples(other), web.score_samples(table))
    np.testing.assert_array_equal(web.score_samples(table.to_dict("records")), web.score_samples(table))
    np.testing.assert_array_equal(web.score_samples(table.to_numpy()), web.score_samples(table))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.drop(columns="load"), "column 'load' is absent"),
        (lambda t: t.rename(columns={"seconds": "secnods"}), "'seconds' is absent; is 'secnods' meant"),
        (lambda t: t.assign(load=["1", "2", "high"]), "row 3, column 'load': 'high' is not a number"),
        (lambda t: t.assign(fee=[0, np.inf, 0]), "row 2, column 'fee': infinity"),
        (lambda t: t.assign(secure="maybe"), "row 1, column 'secure': 'maybe' is not true or false"),
        (lambda t: t.assign(service=[["a"], ["b"], None]), "row 1, column 'service': .* not a single value"),
        (lambda t: pd.concat([t, t.load], axis=1), "column 'load' is there 2 times"),
        (lambda t: t.to_numpy()[:, :5], "5 features"),
    ],
)
def test_bad_rows_are_named(web, spoil, message):
    with pytest.raises(InputError, match=message):
        web.predict(spoil(mixed_rows(3)))


def test_a_row_scores_the_same_alone_shuffled_and_among_its_copies(web):
    table = mixed_rows(600, seed=2)
    together, order = web.score_samples(table), np.random.default_rng(0).permutation(600)
    np.testing.assert_allclose(web.score_samples(table.iloc[order]), together[order], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(web.score_samples(table[:1]), together[:1], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(web.score_samples(table.iloc[[0] * 500]), together[0], rtol=1e-5, atol=1e-5)


@given(
    column=st.sampled_from(["bytes", "seconds", "load", "fee"]),
    power=st.floats(12, 308),
    sign=st.sampled_from([1, -1]),
)
def test_a_huge_value_gives_finite_outputs_and_the_smallest_p_value(web, column, power, sign):
    row = mixed_rows(1).assign(**{column: sign * 10**power})
    assert np.isfinite([web.log_prob(row), web.score_samples(row)]).all()
    assert web.p_value(row) == [1 / (web.model_.calibration.size + 1)]


@pytest.mark.parametrize("change", [{"service": "gopher"}, {"service": None}, {"seconds": np.nan}])
def test_a_new_category_or_a_first_gap_is_flagged_but_a_usual_gap_is_not(web, change):
    table = mixed_rows(100, seed=3)
    assert (web.predict(table.assign(**change)) == -1).all()
    assert (web.predict(table.assign(load=np.nan)) == -1).mean() < 0.1


def test_log_prob_is_in_the_users_units_however_large_the_offset():
    rows = np.random.default_rng(0).normal(size=(1200, 2))
    plain, moved = quick("realnvp").fit(rows), quick("realnvp").fit(rows * [1e-9, 1e3] + [0, 1e12])
    wanted = plain.log_prob(rows) - np.log(1e-9 * 1e3)
    np.testing.assert_allclose(moved.log_prob(rows * [1e-9, 1e3] + [0, 1e12]), wanted, atol=0.02)


def test_float32_rows_meet_the_same_levels():
    rows = np.random.default_rng(0).choice([0.1, 0.7], (1100, 2))
    detector = quick().fit(rows)
    np.testing.assert_allclose(detector.log_prob(rows.astype(np.float32)), detector.log_prob(rows), rtol=1e-6)


def test_1500_columns_and_30_rows():
    random = np.random.default_rng(0)
    detector = FlowDetector(random_state=0, epochs=2).fit(random.normal(size=(30, 1500)))
    assert detector.false_alarm_rate_ == 1 / 31
    assert (detector.predict(random.normal(size=(40, 1500))) == -1).mean() < 0.2
    assert (detector.predict(random.normal(1, 1, size=(5, 1500))) == -1).all()


cells = st.sampled_from(
    [
        st.floats(-1e304, 1e304),
        st.sampled_from([0.0, 0.0, 0.0, 1e-300, 5.0]),
        st.integers(-(2**62), 2**62),
        st.booleans(),
        st.sampled_from(["a", "B", "", None, "=1+1"]),
    ]
)


@settings(max_examples=15)
@given(data=st.data(), count=st.integers(5, 19))
def test_any_small_table_trains_and_gives_finite_outputs(data, count):
    kinds = data.draw(st.lists(cells, min_size=1, max_size=3))
    table = pd.DataFrame(
        {f"c{n}": data.draw(st.lists(kind, min_size=count, max_size=count)) for n, kind in enumerate(kinds)}
    )
    detector = quick(layers=1).fit(table)
    assert np.isfinite([detector.log_prob(table), detector.score_samples(table)]).all()
    assert np.isfinite(detector.log_prob(detector.sample(20, seed=0))).all()
