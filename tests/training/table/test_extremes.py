import numpy as np
import pytest

from flowgauge import FlowDetector, InputError
from tests.tables import numeric_rows


def fit(low, high):
    rows = numeric_rows(1000)
    rows[:, 2] = np.random.default_rng(0).uniform(low / 2, high / 2, len(rows)) * 2
    return FlowDetector(random_state=0, layers=1, hidden=8, epochs=1).fit(rows), rows


def test_a_column_that_spans_all_floats_is_refused_by_name():
    with pytest.raises(InputError, match=r"column '2' holds .*e\+308, but training takes numbers up to"):
        fit(-1.79e308, 1.79e308)


def test_the_largest_numbers_that_are_taken_give_finite_outputs():
    detector, rows = fit(-1e304, 1e304)
    assert np.isfinite([detector.log_prob(rows), detector.score_samples(rows)]).all()
    assert np.isfinite(detector.sample(100, seed=0)).all()
