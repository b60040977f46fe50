import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowgauge import FlowDetector, InputError
from flowgauge.models.calibration import Calibration
from tests.tables import mixed_rows, numeric_rows


def quick(arch="auto", seed=0, **parameters):
    return FlowDetector(arch, random_state=seed, layers=1, hidden=8, epochs=3, **parameters)


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=40), st.integers(-6, 6), st.floats(0.5, 0.99))
def test_p_value_and_threshold_follow_the_definition(scores, score, rate):
    calibration = Calibration(np.array(scores, dtype=float), None, "held-out")
    p_value = calibration.p_values(np.array([score]))[0]
    assert p_value == (1 + sum(other >= score for other in scores)) / (len(scores) + 1)
    assert (score > calibration.threshold(rate)) == (p_value <= rate)


@given(st.integers(0, 2**32 - 1), st.integers(1, 600))
def test_many_scores_get_the_p_values_that_each_gets_alone(seed, count):
    normal, scores = np.split(np.random.default_rng(seed).normal(size=200 + count).round(1), [200])
    calibration = Calibration(normal, None, "held-out")
    assert list(calibration.p_values(scores)) == [calibration.p_values(score[None])[0] for score in scores]


@pytest.mark.parametrize("arch", ["auto", "realnvp"])
def test_fresh_rows_are_flagged_at_the_chosen_rate(arch):
    detector = quick(arch).fit(mixed_rows(20_000))
    p_values = detector.p_value(mixed_rows(20_000, seed=1))
    for rate in (0.01, 0.05):
        error = np.sqrt(rate * (1 / detector.model_.calibration.size + 1 / len(p_values)))
        assert (p_values <= rate).mean() == pytest.approx(rate, abs=3 * error)


def test_cross_fitting_holds_the_rate_on_average():
    detectors = [quick(seed=seed, false_alarm_rate=0.1).fit(numeric_rows(150, seed)) for seed in range(8)]
    assert {detector.model_.calibration.size for detector in detectors} == {150}
    rates = [(detector.predict(numeric_rows(1000, 99)) == -1).mean() for detector in detectors]
    assert 0.06 < np.mean(rates) < 0.125


def test_columns_that_rarely_change_do_not_break_the_rate():
    random = np.random.default_rng(0)
    rows = random.exponential(size=(1200, 150)) * (random.random((1200, 150)) < 0.004)
    for arch in ("auto", "realnvp"):
        assert (quick(arch, false_alarm_rate=0.05).fit(rows[:200]).predict(rows[200:]) == -1).mean() < 0.1


@pytest.mark.parametrize("count", [5, 1500])
def test_rows_that_all_tie_are_never_flagged(count):
    detector = quick().fit(np.tile([1.5, 2.0], (count, 1)))
    assert detector.p_value(np.array([[1.5, 2.0]])) == [1]
    assert detector.predict(np.array([[1.5, 2.1]])) == [-1]


def test_a_rate_that_the_rows_cannot_support_is_refused_with_the_number_needed():
    with pytest.raises(InputError, match="needs at least 999 rows, but there are 998"):
        quick(false_alarm_rate=0.001).fit(numeric_rows(998))
    assert quick("realnvp", false_alarm_rate=0.001).fit(numeric_rows(999)).false_alarm_rate_ == 0.001
    with pytest.raises(InputError, match="between 0 and 1"):
        quick(false_alarm_rate=float("nan")).fit(numeric_rows(100))
