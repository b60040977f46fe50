import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowgauge import InputError
from flowgauge.training.report.rates import forward_test
from flowgauge.training.split import allow_for_new_groups, split_groups, split_in_time, split_rows


def sides(split):
    """Each pair of sets of rows that must have nothing in common."""
    for part in (split, *split.folds, *split.forward_folds):
        numbers, count = part.validation_first()
        assert 0 < count < len(numbers)
        yield numbers[:count], numbers[count:]
        yield part.fitting, part.held_out


@given(count=st.integers(3, 1500), size=st.integers(2, 9), seed=st.integers(0, 99))
def test_no_group_is_on_both_sides_of_any_split(count, size, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(count), size))
    for one, other in sides(split_groups(groups, None, seed)):
        assert not set(groups[one]) & set(groups[other])


@given(count=st.integers(30, 3000))
def test_folds_in_time_keep_a_gap_and_the_forward_test_never_sees_its_future(count):
    split = split_in_time((np.arange(count) + 0.5) / count, None, 0)
    assert sorted(np.concatenate([fold.held_out for fold in split.folds])) == list(range(count))
    for fold in split.folds:
        distances = np.abs(fold.fitting[:, None] - [fold.held_out.min(), fold.held_out.max()])
        assert distances.min() >= int(0.02 * count)
    seen = [split.folds[-1].fitting, *(np.r_[fold.fitting, fold.held_out] for fold in split.forward_folds)]
    assert np.concatenate(seen).max() < split.folds[-1].held_out.min()


@given(count=st.integers(5, 3000))
def test_independent_rows_are_each_calibrated_by_a_model_that_never_saw_them(count):
    for one, other in sides(split_rows(count, None, 0)):
        assert not set(one) & set(other)


def test_too_few_groups_are_refused():
    with pytest.raises(InputError, match="at least 3 different values, but there are 2"):
        split_groups(np.arange(100) % 2, None, 0)


def test_the_rate_on_new_groups_holds_though_there_are_only_twenty():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(20), 50)

    def draw():
        return random.exponential(size=20)[groups] + 0.1 * random.normal(size=len(groups))

    pairs = [(draw(), draw()) for _ in range(400)]
    plain = np.mean([fresh > np.quantile(own, 0.99) for own, fresh in pairs])
    raised = np.mean([fresh > np.quantile(allow_for_new_groups(own, groups), 0.99) for own, fresh in pairs])
    assert raised < 0.025 < 0.04 < plain


def test_the_forward_tests_interval_covers_the_rate_and_widens_where_rows_go_together():
    random = np.random.default_rng(0)
    tests = [forward_test(random.normal(size=1000), random.normal(size=1000), 0.05) for _ in range(200)]
    assert np.mean([test["low"] <= 0.05 <= test["high"] for test in tests]) > 0.85
    slow = forward_test(random.normal(size=1000), np.repeat(random.normal(size=10), 100), 0.05)
    assert slow["high"] - slow["low"] > 3 * (tests[0]["high"] - tests[0]["low"])
