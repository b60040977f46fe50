"""FlowDetector as scikit-learn expects an outlier estimator to be."""

import itertools

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from flowgauge import FlowDetector, InputError
from tests.tables import numeric_rows

ROUNDING = "asks for 1e-7, but a row's score moves by float32 rounding with its place in the batch"
CONTAMINATION = "wants exactly that share of the training rows flagged, but the false-alarm rate decides"
EXPECTED_FAILURES = {
    "check_outliers_train": CONTAMINATION,
    "check_outliers_fit_predict": CONTAMINATION,
    "check_methods_sample_order_invariance": ROUNDING,
    "check_methods_subset_invariance": ROUNDING,
}


@parametrize_with_checks(
    [FlowDetector(false_alarm_rate=0.1, layers=1, hidden=8, epochs=2)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_methods_agree_with_one_another_and_flag_the_rate_that_was_asked_for():
    rows, detector = numeric_rows(300), FlowDetector(false_alarm_rate=0.1, random_state=0, epochs=1)
    predictions, decisions = detector.fit_predict(rows), detector.decision_function(rows)
    assert predictions.dtype.kind == "i" and np.array_equal(predictions, np.where(decisions < 0, -1, 1))
    np.testing.assert_allclose(decisions, detector.score_samples(rows) - detector.offset_)
    assert np.mean(detector.predict(numeric_rows(3000, seed=1)) < 0) == pytest.approx(0.1, abs=0.06)


def test_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), FlowDetector(random_state=0, epochs=3)).fit(numeric_rows(1200))
    assert list(pipeline.predict(np.array([[0, 0, 0, 0], [2, -2, 0, 0]]))) == [1, -1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"arch": "spline", "context": ["0"]}], ids=["auto", "context"])
@pytest.mark.parametrize("last", ["numbers", "a point mass", "two values"])
def test_infinity_in_a_matrix_is_named_and_a_huge_number_is_flagged(dtype, options, last):
    rows = numeric_rows(1200).astype(dtype)
    kinds = {"numbers": rows[:, 3], "a point mass": rows[:, 3].clip(0), "two values": rows[:, 3] > 0}
    rows[:, 3] = kinds[last]
    detector = FlowDetector(random_state=0, layers=1, hidden=8, epochs=1, **options).fit(rows)
    for column, sign in itertools.product(range(4), (1, -1)):
        changed = rows[:5].copy()
        changed[2, column] = sign * np.finfo(dtype).max
        assert detector.predict(changed)[2] == -1
        changed[2, column] = sign * np.inf
        with pytest.raises(InputError, match=f"row 3, column '{column}': infinity"):
            detector.log_prob(changed)
