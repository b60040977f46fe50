"""What each column is taken for, and that every interface then reads it alike."""

import json
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from flowgauge import FlowDetector, InputError
from flowgauge.models.migrations import upgrade_manifest
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.table.column_types import interpret
from tests.reading import as_values, learn, outline, scored

random = np.random.default_rng(0)
N = 300
AMOUNTS = random.uniform(1, 5000, N).round(2)
WHOLE = random.integers(100, 9000, N)
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 300, N), "D")
MOMENTS = DAYS + pd.to_timedelta(random.integers(0, 1440, N), "min")


def read_in_every_way(cells, tmp_path):
    """The schema and rows from a CSV file, once the other interfaces have given the same."""
    frame = pd.DataFrame({"value": cells, "other": "a"})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    schema, rows = learn(path)
    records = json.loads(json.dumps(frame.to_dict("records")))
    for data in frame, records, pd.read_csv(path), pa.table(frame):
        assert_allclose(learn(data)[1], rows)
        assert_allclose(schema.from_python(data), rows)
    body = schema.parse(path.read_bytes(), N)
    for again in (
        scored(schema, path),
        schema.from_frame(body),
        schema.from_json(schema.as_sent(body, range(N))),
    ):
        assert_allclose(again, rows)
    assert_allclose(schema.from_json(records), rows)
    return schema, rows


@pytest.mark.parametrize(
    ("spelling", "numbers", "unit"),
    [
        ("${:,}", WHOLE, "$"),
        ("USD {:.2f}", AMOUNTS, "USD"),
        ("CHF {}", WHOLE, "CHF"),
        ("R$ {:.2f}", AMOUNTS, "R$"),
        ("{:.2f} zł", AMOUNTS, "zł"),
        ("{}%", WHOLE % 5, "%"),
        ("{}MB", AMOUNTS, "MB"),
        ("{} km/h", WHOLE, "km/h"),
        ("{}°C", -AMOUNTS, "°C"),
        ("({:,.2f} €)", AMOUNTS, "€"),
    ],
)
def test_numbers_with_one_unit(tmp_path, spelling, numbers, unit):
    schema, rows = read_in_every_way([spelling.format(number) for number in numbers], tmp_path)
    assert schema.columns[0].notation.unit == unit
    assert_array_equal(rows[:, 0], -numbers if "(" in spelling else numbers)
    assert schema.from_json([[7, "a"]])[0, 0] == 7
    with pytest.raises(InputError, match="'7 kg' is not a number in"):
        schema.from_json([["7 kg", "a"]])


@pytest.mark.parametrize("names", ["12A 7B 3C", "SKU1 SKU2 SKU3", "4G 5G", "v1.2 v1.3", "02134 33101 90210"])
def test_names_with_digits_are_categories(names):
    assert learn(pd.DataFrame({"x": names.split() * 10}))[0].columns[0].kind == "category"


def test_a_code_is_the_same_category_however_a_program_wrote_it():
    schema, _ = learn(pd.DataFrame({"code": ["101.0", "02134", "2.50"]}), types={"code": "category"})
    for cells in ["02134", "101", "2.50"], [2134, 101, 2.5], ["2134.0", "101.0", "2.5"]:
        assert schema.from_json([[cell] for cell in cells])[:, 0].tolist() == [0, 1, 2]
        assert schema.from_frame(pd.DataFrame({"code": cells}))[:, 0].tolist() == [0, 1, 2]


def test_training_settles_what_a_later_file_or_request_leaves_open(tmp_path):
    (path := tmp_path / "a.csv").write_text("x;n;day\n1.234,5;7;13/01/2024\n0,5;8;14/01/2024\n")
    schema, _ = learn(path, types={"day": "date"})
    path.write_text("x;n;day\n1.234;2.000;03/04/24\n")
    neighbour = {"x": "0.5", "n": 1, "day": "12/31/2024"}  # another caller's row in the same batch
    row = {"x": "1.234", "n": "2.000", "day": "03/04/24"}
    for rows in scored(schema, path), schema.from_json([row, neighbour]):
        assert as_values(schema, rows).iloc[0].tolist() == [1234, 2000, pd.Timestamp("2024-04-03")]


@pytest.mark.parametrize(("first", "last"), [(1950, 1964), (1935, 2005), (1995, 2024)])
def test_two_digit_years_stay_together_and_in_the_past(first, last):
    cells = pd.DataFrame({"born": [f"1/13/{year % 100:02}" for year in range(first, last + 1)]})
    years = as_values(*learn(cells, types={"born": "date"})).born.dt.year
    assert years.tolist() == list(range(first, last + 1))


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M", "%Y%m%d%H%M%S"]
)
def test_a_timestamp_gives_its_hour_and_weekday(tmp_path, spelling):
    schema, rows = read_in_every_way(MOMENTS.strftime(spelling), tmp_path)
    assert [column.kind for column in schema.columns[:3]] == ["time_of_day", "weekday", "long_ago"]
    assert_allclose(rows[:, :3].T, [MOMENTS.hour + MOMENTS.minute / 60, MOMENTS.day_of_week, np.zeros(N)])
    assert schema.names == ["value", "other"]
    assert schema.from_json([["1970-01-01", "a"], ["2090-01-01", "a"]])[:, 2].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("cells", "kinds"),
    [
        (MOMENTS.strftime("%H:%M"), ["time_of_day"]),
        (MOMENTS.strftime("%I:%M:%S %p"), ["time_of_day"]),
        (DAYS.strftime("%Y%m%d").astype(int), ["weekday", "long_ago"]),
        (DAYS.strftime("%Y-%m-01"), ["long_ago"]),
        (DAYS.strftime("%Y-%m"), ["long_ago"]),
        (DAYS.strftime("%b %Y"), ["long_ago"]),
    ],
)
def test_other_times_give_only_what_comes_round_again(tmp_path, cells, kinds):
    schema, rows = read_in_every_way(cells, tmp_path)
    assert [column.kind for column in schema.columns[:-1]] == kinds
    assert_allclose(schema.from_json(schema.to_json(rows))[:, :-1], rows[:, :-1])


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "Europe/London", "America/Denver", "Australia/Sydney", "Asia/Kolkata"]
)
@pytest.mark.parametrize("as_text", [False, True])
def test_the_hour_is_local_in_every_season_whatever_zone_a_caller_writes(zone, as_text):
    winter = pd.Series(pd.date_range("2024-01-01", periods=N, freq="5h", tz=zone))
    schema, _ = learn(pd.DataFrame({"at": winter.astype(str) if as_text else winter}))
    nine = pd.Timestamp("2024-07-01 09:00", tz=zone)
    for moment in nine, nine.tz_convert("Asia/Tokyo"), nine.tz_localize(None):
        for data in (
            [{"at": moment.isoformat()}],
            pd.DataFrame({"at": [moment]}),
            pd.DataFrame({"at": [str(moment)]}),
        ):
            assert schema.from_python(data).tolist() == [[9, 0, 0]]


def test_a_model_of_format_1_takes_the_hour_alone_and_in_utc():
    column = {"name": "at", "kind": "time_of_day", "decimals": None, "rare": []}
    old = {"format_version": 1, "schema": {"columns": [column], "source_names": ["at"], "named": True}}
    schema = TableSchema.from_manifest(upgrade_manifest(old)["schema"])
    rows = [{"at": "2024-07-01T09:00:00+02:00"}]
    assert schema.from_json(rows).tolist() == schema.from_frame(pd.DataFrame(rows)).tolist() == [[7]]


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("row_count", random.integers(0, 10**6, N), True),
        ("no_of_bytes", random.lognormal(14, 1, N).round(), True),
        ("key_size", random.integers(0, 10**6, N), True),
        ("run_time_ns", random.normal(1e9, 5e7, N).round(), True),
        ("response_time", np.sort(random.gamma(3, 20, N)), True),
        ("run_time_ns", np.sort(random.normal(1e9, 5e7, N).round()), True),
        ("customer_id", random.integers(0, 10**9, N), False),
        ("anything", random.permutation(N), False),
        ("time", random.exponential(3, N).cumsum(), False),
        ("created_at", 1.7e9 + random.uniform(0, 1e6, N), False),
        ("order_date", 45_000 + random.integers(0, 100, N), False),
        ("event_time", 1.7e12 + random.integers(0, 10**9, N), False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_name_alone_leaves_no_column_out(name, values, is_kept):
    assert (name in outline(pd.DataFrame({name: values, "x": AMOUNTS})).ignored) != is_kept


numbers = st.floats(-1e9, 1e9) | st.none()
records = st.fixed_dictionaries(
    {"a": st.lists(numbers, min_size=2, max_size=2), "b": st.fixed_dictionaries({"c": numbers})}
)


@settings(max_examples=20, deadline=None)
@given(cells=st.lists(records, min_size=1, max_size=4))
def test_lists_and_records_become_number_columns_and_come_back(cells):
    rows = [{"load": cell} for cell in [{"a": [1.5, 2.5], "b": {"c": 0.5}}] * 2 + cells]
    schema, numbers = learn(rows)
    assert sorted(column.name for column in schema.columns) == ["load.a[0]", "load.a[1]", "load.b.c"]
    assert schema.to_json(numbers) == schema.to_frame(numbers).to_dict("records") == rows
    flat = pd.DataFrame(numbers, columns=[column.name for column in schema.columns])
    for data in rows, pd.DataFrame(rows), pd.DataFrame(rows).map(str), flat, flat.to_dict("records"):
        assert_array_equal(schema.from_python(data), numbers)


def test_a_key_that_a_single_row_holds_is_not_kept():
    rows = [{"seen": {"total": 1.5}}] * 4 + [{"seen": {"total": 2.5, "ann@example.org": 1}}]
    assert [column.name for column in learn(rows)[0].columns] == ["seen.total"]


def test_a_category_matches_whatever_its_typography():
    schema, _ = learn([{"city": "St John's"}])
    assert schema.from_json([["ST JOHN\N{RIGHT SINGLE QUOTATION MARK}S "], ["St John"]]).tolist() == [
        [0],
        [1],
    ]


def test_a_list_of_another_length_is_refused():
    schema, _ = learn([{"embedding": [0.5, 1.5]}])
    with pytest.raises(InputError, match=r"row 2, column 'embedding.* is not a list of 2"):
        schema.from_frame(pa.table({"embedding": [[1.0, 2.0], [1.0, 2.0, 3.0]]}))


def trips(count, start):
    random = np.random.default_rng(count)
    days = pd.bdate_range(start, periods=40)[random.integers(0, 40, count)]
    pickup = days + pd.to_timedelta(random.normal(13, 2, count), "h").round("s")
    dropoff = pickup + pd.to_timedelta(random.gamma(4, 200, count).round(), "s")
    return pd.DataFrame(
        {"pickup": pickup, "dropoff": dropoff, "zone": random.integers(1, 4, count), "note": None}
    )


@pytest.fixture(scope="module")
def taxis(tmp_path_factory):
    table = trips(1100, "2024-01-01").assign(trip=range(1100))
    table.loc[999, "dropoff"] += pd.Timedelta(days=30)
    lines = table.to_csv(index=False).splitlines(keepends=True)
    (path := tmp_path_factory.mktemp("taxis") / "trips.csv").write_text(
        "".join([*lines[:9], *[",,,,\n"] * 3, *lines[9:]])
    )
    with pytest.warns(UserWarning, match="column 'trip' is left out"):
        return FlowDetector(random_state=0, layers=1, hidden=16, epochs=3, types={"zone": "category"}).fit(
            path
        )


def test_later_trips_are_normal_and_impossible_ones_are_not(taxis):
    later = trips(200, "2026-06-01")
    moved = {column: later[column] - pd.Timedelta(weeks=2900) for column in ("pickup", "dropoff")}
    sunday = {
        c: later[c] + pd.to_timedelta(6 - later.pickup.dt.day_of_week, "D") for c in ("pickup", "dropoff")
    }
    assert (taxis.predict(later) == -1).mean() < 0.05
    for change in moved, sunday, {"dropoff": later.pickup - pd.Timedelta(hours=1)}, {"note": "checked"}:
        assert (taxis.predict(later.assign(**change)) == -1).mean() > 0.95
    reason = taxis.explain(later[:1].assign(**sunday), top=1)[0][0]
    assert (reason["column"], reason["value"]) == ("pickup", "Sunday")
    assert taxis.explain(later[:1].assign(note="checked"), top=1)[0][0]["value"] == "checked"


def test_samples_and_latents_keep_to_the_users_columns(taxis):
    samples = taxis.sample(50, seed=0)
    assert list(samples) == ["pickup", "dropoff", "zone", "note"]
    assert [column["name"] for column in taxis.model_.schema.describe()["columns"]] == list(samples)
    assert samples.zone.dtype == np.int64 and (samples.pickup.dt.day_of_week < 5).all()
    again = taxis.decode(taxis.encode(samples))
    assert (again[["pickup", "dropoff"]] - samples[["pickup", "dropoff"]]).abs().max().max().seconds <= 1


def test_the_report_counts_empty_rows_as_scoring_does(taxis):
    assert taxis.model_.manifest["training"]["summary"]["unusual"][0]["row"] == 1003


def test_the_text_of_a_table_is_freed_as_soon_as_it_is_read(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1.234,0.5\n2.500,1\n")
    data = TrainingData(tmp_path / "a.csv")
    alive = weakref.ref(data.frame)
    interpret(data.take_frame(), Options())
    assert alive() is None
