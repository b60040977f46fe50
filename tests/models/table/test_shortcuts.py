"""The quick ways to read a cell give what the general readers give, or leave the cell to them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowgauge import InputError
from flowgauge.models.table.cells import CellError
from flowgauge.models.table.containers import FEW_ROWS
from flowgauge.models.table.reading.notation import Notation, as_saved
from flowgauge.models.table.reading.numbers import read_numbers, split_units
from flowgauge.models.table.reading.times import MANY_CELLS, read_moments
from flowgauge.models.table.reading.usual import usual_moments, usual_numbers
from tests.reading import learn

UNITS = ["", "$", "€", "%", "ms", "m", "kr.", "US$", "km/h", "e", "円", "°C"]


def joined(*choices):
    return st.tuples(*map(st.sampled_from, choices)).map("".join)


def amounts(unit):
    digits = "0 7 007 12.5 12,5 1.234 1,234 0.123 0,123 1234,567 1.234,5 1,234.5 1.234.567 1,23,456 .5 5. 1e3"
    units = [unit, unit, "", "kg"]
    return joined(
        ["", "", "-"], units, ["", "", " ", "-"], digits.split(), ["", "", " "], units, ["", "", "-"]
    )


@settings(max_examples=100)
@given(st.data(), st.sampled_from(UNITS), st.sampled_from(["", ".", ","]))
def test_a_usual_number_is_what_the_general_reader_makes_of_it(data, unit, mark):
    notation = Notation(mark, unit)
    for cell in data.draw(st.lists(amounts(unit), min_size=20, max_size=20)):
        try:
            quick = usual_numbers([cell], notation, as_saved)
        except ValueError:
            continue
        assert quick == read_numbers(pa.array([cell]), notation, as_saved).tolist()


@pytest.mark.parametrize(
    ("cell", "notation", "number"),
    [
        ("-$1,234.50", Notation(".", "$"), -1234.5),
        ("1.234 €", Notation(",", "€"), 1234),
        ("3,2", Notation(","), 3.2),
        ("3.25ms", Notation("", "ms"), 3.25),
    ],
)
def test_common_spellings_of_numbers_take_the_shortcut(cell, notation, number):
    assert usual_numbers([cell, None], notation, as_saved) == [number, None]


@given(st.sampled_from(UNITS).flatmap(lambda unit: st.lists(amounts(unit) | st.none(), min_size=1)))
@example(["-$5", "$5", "$-5", "$5-", "$", "$5 kg"])
def test_cells_lose_their_units_alike_whichever_comes_first(cells):
    plain = split_units(pa.array(["1", *cells]))
    own = split_units(pa.array(cells, pa.string()))
    assert [part.to_pylist() for part in own] == [part[1:].to_pylist() for part in plain]


@pytest.mark.parametrize("unit", ["µs", "Ω", "Å", "zł", "Kč", "дн.", "μm", "บาท", "円", "원", "メートル"])
def test_a_unit_may_be_in_any_script(unit):
    assert [part[0].as_py() for part in split_units(pa.array([f"12 {unit}"]))] == ["12", unit]


def test_a_power_of_ten_is_no_unit():
    assert split_units(pa.array(["10⁵"]))[1].null_count == 1


DAYS = ["1", "02", "12", "13", "29", "31", "0", "24", "2024", "1999"]
CLOCKS = ["", " 0:05", " 09:05:07", " 23:59", " 24:00", " 12:00 AM", " 12:30 PM", " 1:05:09 PM", " 13:05 PM"]


@settings(max_examples=100)
@given(st.data(), st.sampled_from("-/."), st.sampled_from(["", "day", "month"]))
def test_a_usual_moment_is_what_the_general_reader_makes_of_it(data, mark, order):
    notation = Notation(date_order=order)
    for cell in data.draw(
        st.lists(joined(DAYS, mark, DAYS[:6], mark, DAYS, CLOCKS), min_size=20, max_size=20)
    ):
        try:
            quick = pa.array(usual_moments([cell], notation, as_saved))
        except ValueError:
            continue
        assert read_moments(quick).days == read_moments(pa.array([cell]), notation, as_saved).days, cell


@pytest.mark.parametrize(
    ("cell", "order"),
    [
        ("01/02/2024 14:30", "day"),
        ("2/1/2024 2:30:00 PM", "month"),
        ("1.2.2024 14:30", "month"),
        ("2024/02/01 14:30", ""),
    ],
)
def test_common_spellings_of_moments_take_the_shortcut(cell, order):
    assert usual_moments([cell], Notation(date_order=order), as_saved)[0].isoformat() == "2024-02-01T14:30:00"


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%m/%Y", "%d %b %Y", "%d.%m.%y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%B %d, %Y, %I:%M %p"),
        *("%d/%m/%Y %H:%M:%S.%f", "%Y/%m/%d %H:%M:%S+02:00", "%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S"),
    ],
)
def test_a_long_column_of_moments_reads_as_its_pieces_do(spelling):
    steps = np.random.default_rng(0).integers(0, 10**14, MANY_CELLS)
    cells = pd.to_datetime(1_700_000_000 * 10**6 + steps, unit="us").strftime(spelling).tolist()
    cells[5] = None
    whole, *pieces = (read_moments(pa.array(part)) for part in (cells, cells[:1000], cells[1000:]))
    np.testing.assert_array_equal(whole, np.hstack(pieces))
    assert np.isnan(whole.days).sum() == 1


def test_a_day_may_end_at_24_00():
    cells = pa.array(["31/01/2024 24:00", "2024-01-31T24:00:00", "2024-02-01"])
    assert read_moments(cells).days.tolist() == [19754] * 3


@pytest.mark.parametrize("wrong", ["31/02/2024 10:00", "13/01/2024 25:00", "10:00", "soon"])
def test_a_wrong_moment_in_a_long_column_is_named_by_its_row(wrong):
    with pytest.raises(CellError, match=wrong) as refusal:
        read_moments(pa.array(["13/01/2024 9:30"] * MANY_CELLS + [wrong]))
    assert refusal.value.index == MANY_CELLS


TRAINING = {
    "count": [1, 2, 3, 4],
    "price": ["1.234,5 €", "2,25 €", "7 €", "0,5 €"],
    "kind": ["a", "B", "7", "True"],
    "sent": [True, False, True, None],
    "at": ["13/01/2024 10:00", "14/01/2024 11:30", "20/02/2024 09:00", "02/03/2024 18:00"],
}
CELLS = [
    *(None, np.nan, pd.NA, 7, 7.0, 2**70, 0.1, np.inf, True, False, Decimal("1.234"), [1]),
    *("", " 7 ", "7.0", "n/a", "1.234", "1,234", "0.5", "2,5 €", "3 kg", "true", "b", "new"),
    *("01/02/2024 10:00", "01/13/2024 10:00", "2024-02-01T10:00+02:00", pd.Timestamp("2024-02-01", tz="UTC")),
]


@pytest.fixture(scope="module")
def schema():
    return learn(pd.DataFrame({name: cells * 10 for name, cells in TRAINING.items()}))[0]


@settings(max_examples=300)
@given(
    st.sampled_from(list(TRAINING)),
    st.lists(st.sampled_from(CELLS), min_size=2, max_size=2),
    st.sampled_from([None, "numpy_nullable", "pyarrow"]),
)
def test_a_small_frame_is_read_as_a_large_one_is(schema, name, cells, backend):
    frame = pd.DataFrame({name: usual[:2] for name, usual in TRAINING.items()} | {name: cells})
    if backend and 2**70 not in [cell for cell in cells if type(cell) is int]:
        frame = frame.convert_dtypes(dtype_backend=backend)

    def outcome(rows):
        try:
            return schema.from_frame(rows)[:2]
        except InputError as error:
            return str(error).partition(":")[0]  # the row and the column

    np.testing.assert_equal(outcome(frame), outcome(frame.iloc[[0, 1] * FEW_ROWS]), str(cells))
