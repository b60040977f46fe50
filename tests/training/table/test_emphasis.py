"""Which features count most in the score."""

import numpy as np
import pytest
import torch

from flowgauge.training.table.scoring.emphasis import fit_emphasis


def emphasis_of(*columns):
    return fit_emphasis(torch.tensor(np.column_stack(columns)).float()).numpy()


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_long_tail_and_a_partner_each_count_for_more_and_few_values_for_less(random):
    plain, first, noise = random.normal(size=(3, 2000))
    tail, coin = random.lognormal(size=2000), random.integers(2, size=2000)
    usual, tailed, _, partnered, few = emphasis_of(plain, tail, first, first + 0.3 * noise, coin)
    assert few < usual < min(tailed, partnered)


def test_a_feature_that_is_nearly_always_zero_counts_for_less(random):
    sparse = random.lognormal(size=2000) * (random.random(2000) < 0.01)
    assert np.greater(*emphasis_of(random.normal(size=2000), sparse))


def test_constants_change_nothing(random):
    columns = random.normal(size=50), random.lognormal(size=50)
    np.testing.assert_allclose(emphasis_of(*columns, np.full(50, 0.1)), [*emphasis_of(*columns), 1])
    np.testing.assert_array_equal(emphasis_of(np.ones(5), np.zeros(5)), 1)
