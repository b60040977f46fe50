import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import flowgauge
from flowgauge.models import store
from flowgauge.models.series.module import rebuild

FOLDER = Path(__file__).parents[1] / "formats" / "2-series"


def test_a_saved_series_model_opens_and_rebuilds_with_the_same_outputs():
    expected, detector = json.loads((FOLDER / "expected.json").read_text()), flowgauge.load(FOLDER)
    rows = expected["rows"]
    manifest, files = store.read(FOLDER)
    rebuilt = rebuild(manifest, safetensors.torch.load(files[store.WEIGHTS]))
    found = [detector.log_prob(rows), -detector.score_samples(rows), detector.p_value(rows)]
    found += [output.detach() for output in rebuilt(torch.tensor(detector.model_.schema.from_json(rows)))]
    wanted = [expected[name] for name in ("log_prob", "score", "p_value", "log_prob", "score")]
    np.testing.assert_allclose(np.array(found), wanted, rtol=1e-4, atol=1e-4)
