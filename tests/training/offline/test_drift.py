import numpy as np
import pytest

import flowgauge
from flowgauge import FlowDetector
from tests.tables import mixed_rows, numeric_rows


@pytest.fixture(scope="module")
def detector(mixed_model):
    return flowgauge.load(mixed_model)


def test_unshifted_batches_are_called_drifted_within_the_rate():
    """Across models too, since a model's own sample of rows is part of the chance."""
    alarms = []
    for seed in range(10):
        rows = mixed_rows(300 if seed % 2 else 1200, seed)
        detector = FlowDetector("realnvp", random_state=seed, layers=1, hidden=8, epochs=1).fit(rows)
        sizes = [1, 30, 300, 5000] * 3
        alarms += [
            detector.drift(mixed_rows(n, 100 * seed + k + 50), 0.1)["drifted"] for k, n in enumerate(sizes)
        ]
    assert np.mean(alarms) <= 0.1


@pytest.mark.parametrize(
    ("column", "shift"),
    [
        ("load", lambda t: t.load + 2),
        ("load", lambda t: t.load.mask(t.index % 5 == 0)),
        ("load", lambda t: 50 + (t.load - 50) / 2),
        ("secure", lambda t: t.secure & (t.index % 4 > 0)),
        ("service", lambda t: t.service.mask(t.index % 20 == 0, "gopher")),
    ],
)
def test_a_shift_is_found_in_its_column(detector, column, shift):
    result = detector.drift(mixed_rows(1000, seed=1).assign(**{column: shift}))
    assert result["drifted"] and [found["column"] for found in result["columns"]] == [column]


def test_an_empty_batch_is_refused(detector):
    with pytest.raises(flowgauge.InputError, match="no rows"):
        detector.drift(mixed_rows(0))


def test_a_broken_relation_is_found_though_no_column_moved(numeric_model):
    rows = numeric_rows(300, seed=1)
    rows[:, 1] = np.roll(rows[:, 1], 1)
    result = flowgauge.load(numeric_model).drift(rows)
    assert result["drifted"] and result["columns"] == []


def quick(rows):
    return FlowDetector("realnvp", random_state=0, layers=1, hidden=8, epochs=1).fit(rows)


def test_a_long_tail_of_categories_is_no_drift():
    def visits(seed):
        pages = np.random.default_rng(seed).zipf(1.3, 3000) % 5000
        return mixed_rows(3000, seed)[["load"]].assign(page=[f"/page/{page}" for page in pages])

    detector = quick(visits(0))
    assert not any(detector.drift(visits(seed))["drifted"] for seed in range(1, 6))


@pytest.mark.parametrize("types", [("float64", "float32"), ("float32", "float64")])
def test_float32_on_either_side_is_no_drift(types):
    training, batch = (numeric_rows(3000, seed).round(1) for seed in (0, 1))
    wanted = quick(training).drift(batch, 0.5)
    assert (
        quick(training.astype(types[0])).drift(batch.astype(types[1]))["columns"] == wanted["columns"] == []
    )


def test_folds_that_score_ordinary_rows_lower_make_no_drift():
    detector = FlowDetector(random_state=0, layers=1, hidden=8, epochs=1).fit(mixed_rows(600))
    scores = detector.model_.calibration.scores
    scores[: len(scores) * 3 // 4] -= 0.3
    assert not detector.drift(mixed_rows(1000, seed=1))["drifted"]
