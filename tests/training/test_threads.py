"""A long table's columns are shared out among threads, which must change nothing."""

import torch

from flowgauge import FlowDetector
from flowgauge.training import threads
from tests.tables import mixed_rows


def test_threads_give_the_same_model(monkeypatch):
    def fit():
        return FlowDetector(random_state=0, layers=1, hidden=8, epochs=1).fit(mixed_rows(1500)).model_

    alone = fit()
    monkeypatch.setattr(threads, "LEAST_ROWS", 0)
    shared = fit()
    assert shared.manifest == alone.manifest
    torch.testing.assert_close(shared.module.state_dict(), alone.module.state_dict(), rtol=0, atol=0)
