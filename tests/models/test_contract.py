"""Every kind of input keeps the contracts of `Schema`, `Pipeline` and `Formats`. A new one adds to CASES."""

import io
import json
import pickle
import random
import re
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd
import pytest
import torch

import flowgauge
from flowgauge import FlowDetector, InputError
from flowgauge.models import store
from flowgauge.models.kinds import KINDS, load_schema
from flowgauge.training.offline.score import score_file
from tests.series import sensors
from tests.tables import mixed_rows
from tests.texts import requests, tiny_encoder

CLOSE = {"rtol": 1e-3, "atol": 1e-3}


class Case(NamedTuple):
    data: Any  # to train on, in memory
    fresh: Any  # a few more, in the same form
    write: Callable  # saves `fresh` in a folder, and returns its path
    body: Callable  # the bytes of `fresh`, or of its first row, in a media type of the kind's own
    options: dict


def table_case(folder):
    fresh = mixed_rows(6, seed=1)

    def write():
        fresh.to_csv(folder / "rows.csv", index=False)
        return folder / "rows.csv"

    return Case(mixed_rows(1000), fresh, write, lambda: write().read_bytes(), {})


def image_case(folder):
    from tests.pictures import encoded, spots, tiny_backbone

    fresh = spots(6, seed=1)

    def write():
        np.save(folder / "images.npy", fresh)
        return folder / "images.npy"

    return Case(spots(1000), fresh, write, lambda: encoded(fresh[0]), {"backbone": tiny_backbone(folder)})


def defects_case(folder):
    from tests.pictures import tiny_patch_backbone

    options = {"kind": "defects", "backbone": tiny_patch_backbone(folder), "image_size": 16}
    return image_case(folder / "images")._replace(options=options)


def series_case(folder):
    fresh = sensors(6, seed=1)

    def write():
        fresh.to_csv(folder / "rows.csv", index=False)
        return folder / "rows.csv"

    return Case(sensors(1000), fresh, write, lambda: write().read_bytes(), {"time": "time"})


def text_case(folder):
    fresh = requests(6, seed=1)["text"].tolist()

    def write():
        (folder / "texts.txt").write_text("\n".join(fresh))
        return folder / "texts.txt"

    body = "\n".join(["text", *fresh]).encode
    return Case(requests(200)["text"].tolist(), fresh, write, body, {"backbone": tiny_encoder(folder)})


CASES = {
    "series": series_case,
    "table": table_case,
    "image": image_case,
    "defects": defects_case,
    "text": text_case,
}


def fit(case):
    return FlowDetector(random_state=0, layers=1, hidden=8, epochs=2, **case.options).fit(case.data)


@pytest.fixture(scope="module", params=KINDS)
def kind(request, tmp_path_factory):
    """The kind's case, its model as trained, and the folder where that is saved."""
    folder = tmp_path_factory.mktemp(request.param)
    case = CASES[request.param](folder)
    detector = fit(case)
    assert detector.model_.schema.kind == request.param
    return case, detector.model_, detector.save(folder / "model")


def stacked(rows):
    """Images that may differ in size are an array of arrays."""
    return np.stack(list(rows)) if getattr(rows, "dtype", None) == np.dtype(object) else rows


def through_json(value):
    return json.loads(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))


def test_one_seed_gives_one_model_and_leaves_the_global_generators_alone(kind):
    case, model, _ = kind

    def global_states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = global_states()
    again = fit(case).model_
    assert global_states() == before
    assert again.manifest == model.manifest
    torch.testing.assert_close(again.module.state_dict(), model.module.state_dict(), rtol=0, atol=0)


def test_a_schema_survives_its_manifest_and_pickling(kind):
    schema = kind[1].schema
    for copy in (load_schema(through_json(schema.to_manifest())), pickle.loads(pickle.dumps(schema))):
        assert through_json(copy.describe()) == through_json(schema.describe())
        np.testing.assert_array_equal(stacked(copy.example(5)), stacked(schema.example(5)))


def test_every_way_in_gives_the_same_rows(kind):
    case, model, _ = kind
    schema = model.schema
    rows = stacked(schema.from_python(case.fresh))
    sent = through_json(schema.as_sent(case.fresh, range(len(rows))))
    np.testing.assert_allclose(stacked(schema.from_json(sent)), rows)
    chosen = [2, 0, 1] if schema.history_rows else [2, 0]  # a row of a series needs those before it
    np.testing.assert_allclose(
        stacked(schema.from_json(through_json(schema.as_sent(sent, chosen)))), rows[chosen]
    )
    parsed = schema.parse(case.body(), 100)
    from_body = schema.from_json(parsed) if isinstance(parsed, list) else schema.from_frame(parsed)
    np.testing.assert_allclose(stacked(from_body), rows[: len(from_body)])


def test_a_bad_row_is_named(kind):
    case, model, _ = kind
    sent = through_json(model.schema.as_sent(case.fresh, [0]))
    with pytest.raises(InputError, match=rf"{model.schema.unit} 2 \(inputs\[1\]\)"):
        model.schema.from_json([*sent, 7])


def test_the_outputs_are_the_same_trained_saved_rebuilt_alone_and_from_a_file(kind):
    case, model, folder = kind
    rows = model.schema.from_python(case.fresh)
    wanted = model.judge(rows)
    assert all(np.isfinite(output).all() and output.shape == (len(rows),) for output in wanted)
    loaded = flowgauge.load(folder).model_
    alone = [loaded.judge(rows[at : at + 1]).score[0] for at in range(len(rows))]
    manifest, files = store.read(folder)
    rebuild = import_module(f"flowgauge.models.{model.schema.kind}.module").rebuild
    rebuilt = rebuild(manifest, store.plain_weights(files)).score(torch.tensor(stacked(rows)))
    from_file = next(score_file(loaded, case.write()))
    for scores in (alone, rebuilt.detach(), from_file["score"]):
        np.testing.assert_allclose(scores, wanted.score, **CLOSE)
    assert list(from_file)[:4] == list(wanted._fields) == ["log_prob", "score", "p_value", "is_ood"]


def test_the_score_command_gives_the_same_outputs_and_needs_torch_only_for_pictures(kind):
    case, model, folder = kind
    command = [sys.executable, "-X", "importtime", "-m", "flowgauge", "score", "--device", "cpu"]
    result = subprocess.run([*command, folder, case.write()], capture_output=True, text=True, check=True)
    found, wanted = pd.read_csv(io.StringIO(result.stdout)), model.judge(model.schema.from_python(case.fresh))
    np.testing.assert_allclose(found[["log_prob", "score"]].T, wanted[:2], **CLOSE)
    assert ("| torch\n" in re.sub(" +", " ", result.stderr)) == (model.schema.unit == "image")


def test_made_up_rows_get_finite_outputs(kind):
    model = kind[1]
    assert np.isfinite(model.evaluate(model.schema.example(8))).all()
