import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flowgauge.models.series.windows import Pace, Readings, Windows

PACE, SIZE = Pace([1.0], [1.5]), 5


def readings(times, keys=None):
    """Each row's only cell is its own number."""
    values = np.column_stack([np.arange(len(times)), times, np.zeros(len(times))]).astype(float)
    return Readings(values, None if keys is None else np.array(keys, object))


def cells(rows, first=0):
    return np.asarray(Windows.of(rows, PACE, SIZE)[first:])[:, ::3]


def test_a_window_holds_the_earlier_rows_of_its_own_series_with_slots_for_a_pause():
    nan = np.nan
    found = cells(readings([0, 0, 1, 4, 1, 4, 99], list("abaabaa")))
    np.testing.assert_array_equal(found[2], [2, 0, nan, nan, nan])
    np.testing.assert_array_equal(found[4], [4, 1, nan, nan, nan])
    np.testing.assert_array_equal(found[3], [3, nan, nan, 2, 0])
    np.testing.assert_array_equal(found[5], [5, 3, nan, nan, 2])  # a repeated time follows its twin
    np.testing.assert_array_equal(found[6], [6, nan, nan, nan, nan])


rows = st.lists(st.tuples(st.integers(0, 4), st.sampled_from("abc")), min_size=2, max_size=40)


@given(rows, st.data())
def test_a_piece_with_the_latest_rows_as_history_has_the_windows_of_the_whole(rows, data):
    steps, keys = zip(*rows, strict=True)
    whole, cut = readings(np.cumsum(steps), keys), data.draw(st.integers(1, len(rows) - 1))
    past = whole.take(np.arange(cut)).latest(SIZE - 1)
    piece = Readings.join([past, whole.take(np.arange(cut, len(rows)))])
    np.testing.assert_array_equal(cells(piece, len(past.values)), cells(whole)[cut:])
    np.testing.assert_array_equal(cells(whole.take(np.arange(cut))), cells(whole)[:cut])


@given(rows, st.randoms())
def test_the_order_of_the_rows_does_not_matter_where_their_times_differ(rows, random):
    steps, keys = zip(*rows, strict=True)
    whole, order = readings(np.cumsum(np.add(steps, 1)), keys), random.sample(range(len(rows)), len(rows))
    np.testing.assert_array_equal(cells(whole.take(order)), cells(whole)[order])


def test_many_windows_are_made_only_when_asked_for_and_index_like_an_array():
    windows = Windows.of(readings(np.arange(20_000)), PACE, 65)
    array = np.asarray(windows)
    assert isinstance(windows[10:], Windows) and windows.shape == array.shape
    np.testing.assert_array_equal(np.concatenate(list(windows.batches())), array)
    for index in (7, [5, 1], np.s_[3:9], np.s_[:, 0], np.s_[:, :2], np.s_[[4, 2], :9]):
        np.testing.assert_array_equal(windows[index], array[index])
