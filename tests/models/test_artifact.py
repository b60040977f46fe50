"""The model folder: what it holds, and what can and cannot harm it."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import flowgauge
from flowgauge import FlowDetector, ModelError
from flowgauge.models import store
from flowgauge.models.engines import torchscript
from flowgauge.models.migrations import FORMAT_VERSION
from flowgauge.models.model import Model
from flowgauge.models.table.module import rebuild
from tests.tables import mixed_rows, numeric_rows

WITH_TORCH_ALONE = """
import json, sys, torch
module = torch.jit.load(sys.argv[1])
frozen = torch.jit.freeze(module.eval(), preserved_attrs=["log_prob", "score"])
rows = torch.tensor(json.load(sys.stdin), dtype=torch.float64)
for count in (3, 3, 3, 1, 7):
    torch.testing.assert_close(frozen.score(rows[:count]), module.score(rows[:count]), rtol=1e-4, atol=1e-4)
assert "flowgauge" not in sys.modules
print(json.dumps([module.log_prob(rows).tolist(), module.score(rows).tolist()]))
"""


@pytest.fixture
def folder(numeric_model, tmp_path):
    return shutil.copytree(numeric_model, tmp_path / "model")


def test_flow_pt_runs_with_torch_alone(mixed_model):
    model = Model.load(mixed_model)
    rows = model.schema.from_frame(mixed_rows(40, seed=1))
    command = [sys.executable, "-c", WITH_TORCH_ALONE, mixed_model / "v1" / "flow.pt"]
    result = subprocess.run(command, input=json.dumps(rows.tolist()), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(json.loads(result.stdout), model.evaluate(rows), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("format_version", range(1, FORMAT_VERSION + 1))
def test_a_model_of_every_format_opens_and_answers_the_same(format_version):
    folder = Path(__file__).with_name("formats") / str(format_version)
    expected, detector = json.loads((folder / "expected.json").read_text()), flowgauge.load(folder)
    rows = expected["rows"]
    found = [detector.log_prob(rows), -detector.score_samples(rows), detector.p_value(rows)]
    wanted = [expected[name] for name in ("log_prob", "score", "p_value")]
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    samples = detector.model_.schema.to_json(detector.model_.draw(3, seed=0))
    pd.testing.assert_frame_equal(pd.DataFrame(samples), pd.DataFrame(expected["samples"]), rtol=1e-3)
    assert detector.explain(rows)[0][0]["column"] == "service"
    manifest, files = store.read(folder)
    rebuilt = rebuild(manifest, safetensors.torch.load(files[store.WEIGHTS]))
    scores = rebuilt.score(torch.tensor(detector.model_.schema.from_json(rows)))
    np.testing.assert_allclose(scores.detach(), expected["score"], rtol=1e-4, atol=1e-4)


def test_a_saved_price_list_opens_and_rebuilds_with_the_same_scores():
    folder = Path(__file__).with_name("formats") / "5-lookups"
    expected, detector = json.loads((folder / "expected.json").read_text()), flowgauge.load(folder)
    manifest, files = store.read(folder)
    rebuilt = rebuild(manifest, safetensors.torch.load(files[store.WEIGHTS]))
    rows = detector.model_.schema.from_json(expected["rows"])
    for scores in detector.model_.score(rows), rebuilt.score(torch.tensor(rows)).detach():
        np.testing.assert_allclose(scores, expected["score"], rtol=1e-4, atol=1e-4)
    assert detector.predict(expected["rows"]).tolist() == [1, -1]


def test_a_saved_model_of_readings_opens_and_rebuilds_with_the_same_scores():
    folder = Path(__file__).with_name("formats") / "6-readings"
    expected, (manifest, files) = json.loads((folder / "expected.json").read_text()), store.read(folder)
    rebuilt, rows = rebuild(manifest, store.plain_weights(files)), np.array(expected["rows"])
    assert rebuilt.scorer.parts.principal is not None
    for scores in Model.load(folder).score(rows), rebuilt.score(torch.tensor(rows)).detach():
        np.testing.assert_allclose(scores, expected["score"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["series", "text", "defects"])
def test_a_saved_model_of_another_kind_opens_and_answers_the_same(kind):
    folder = Path(__file__).with_name("formats") / f"3-{kind}"
    expected, model = json.loads((folder / "expected.json").read_text()), Model.load(folder)
    verdicts = model.judge(model.schema.from_json(expected.pop("rows")))
    for name, wanted in expected.items():
        np.testing.assert_allclose(getattr(verdicts, name), wanted, rtol=1e-3, atol=1e-3)


def test_the_scorer_of_an_embedding_in_format_2_rebuilds_with_the_same_scores():
    folder = Path(__file__).with_name("formats") / "2-embedding"
    expected, (manifest, files) = json.loads((folder / "expected.json").read_text()), store.read(folder)
    rebuilt = rebuild(manifest, store.plain_weights(files))
    assert rebuilt.scorer.parts.marginals is None
    scores = rebuilt.score(torch.tensor(expected["rows"], dtype=torch.float64))
    np.testing.assert_allclose(scores.detach(), expected["score"], rtol=1e-4, atol=1e-4)


def test_the_relations_of_format_4_rebuild_with_the_same_scores():
    folder = Path(__file__).with_name("formats") / "4-relations"
    expected, (manifest, files) = json.loads((folder / "expected.json").read_text()), store.read(folder)
    rebuilt = rebuild(manifest, store.plain_weights(files))
    assert rebuilt.scorer.relations is not None
    scores = rebuilt.score(torch.tensor(expected["rows"], dtype=torch.float64))
    np.testing.assert_allclose(scores.detach(), expected["score"], rtol=1e-4, atol=1e-4)


def test_a_model_holds_no_path_of_the_machine_that_trained_it(mixed_model):
    script = zipfile.ZipFile(mixed_model / "v1" / "flow.pt")
    contents = [*map(script.read, script.namelist()), *map(Path.read_bytes, (mixed_model / "v1").iterdir())]
    assert not any(bytes(Path(flowgauge.__file__).parent) in content for content in contents)


def test_trained_saved_pickled_and_calibration_scores_agree(tmp_path):
    rows = numeric_rows(1500)
    trained = FlowDetector("glow", random_state=0, layers=2, hidden=8, epochs=2).fit(rows)
    state = {name: value.clone() for name, value in trained.model_.module.state_dict().items()}
    wanted = trained.score_samples(rows)
    loaded = flowgauge.load(flowgauge.load(trained.save(tmp_path / "a")).save(tmp_path / "b"))
    for other in (loaded, pickle.loads(pickle.dumps(loaded)), pickle.loads(pickle.dumps(trained))):
        np.testing.assert_allclose(other.score_samples(rows), wanted, rtol=1e-5)
    assert loaded.get_params()["arch"] == "glow"
    assert np.abs(loaded.model_.calibration.scores[:, None] + wanted).min(1).max() < 1e-3
    torch.testing.assert_close(trained.model_.module.state_dict(), state, rtol=0, atol=0)


def test_seeds_repeat_also_concurrently_and_leave_global_generators_alone():
    def train_and_sample(seed):
        detector = FlowDetector(random_state=seed, layers=1, hidden=8, epochs=2).fit(mixed_rows(1100))
        return detector.sample(5, seed=3).to_csv()

    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(train_and_sample, [1, 1, 2])
    assert first == again != other
    assert torch.equal(torch_state, torch.get_rng_state()) and (numpy_state == np.random.get_state()[1]).all()


def test_an_export_that_disagrees_is_refused(tmp_path, monkeypatch):
    def load_wrongly(content, device):
        module = load(content, device)
        next(module.parameters()).data += 0.1
        return module

    detector = FlowDetector("realnvp", layers=1, hidden=8, epochs=1).fit(numeric_rows(1000))
    load = torchscript.load
    monkeypatch.setattr(torchscript, "load", load_wrongly)
    with pytest.raises(ModelError, match="differs from the trained model"):
        detector.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("swap", [True, False])
def test_an_engine_that_disagrees_or_does_not_load_is_not_used(folder, caplog, swap):
    rows = numeric_rows(20)
    wanted = Model.load(folder).evaluate(rows)
    manifest, files = store.read(folder)
    other = FlowDetector("realnvp", layers=1, hidden=8, epochs=1).fit(numeric_rows(1000)).model_
    store.add_version(folder, manifest, files | {"evaluate.onnx": other.graph("evaluate") if swap else b"?"})
    model = Model.load(folder, device="cpu")
    np.testing.assert_allclose(model.evaluate(rows), wanted, rtol=1e-4, atol=1e-4)
    assert model.engine("evaluate").name == "torchscript" and "failed its check" in caplog.text


@pytest.mark.parametrize("name", ["flow.pt", "weights.safetensors", "evaluate.onnx", "manifest.json"])
@pytest.mark.parametrize("damage", ["cut", "changed", "gone"])
def test_damage_is_named(folder, name, damage):
    path = folder / "v1" / name
    content = path.read_bytes()
    path.unlink()
    if damage != "gone":
        path.write_bytes(content[:-9] if damage == "cut" else content.replace(b"0", b"1"))
    with pytest.raises(ModelError, match=f"damaged: {name}"):
        flowgauge.load(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "v1" / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(ModelError, match="upgrade flowgauge"):
        flowgauge.load(folder)


def test_log_prob_alone_skips_the_neighbour_search(mixed_model):
    model = Model.load(mixed_model, device="cpu")
    rows = model.schema.from_frame(mixed_rows(50, seed=1))
    np.testing.assert_allclose(model.log_prob(rows), model.evaluate(rows)[0], rtol=1e-5)
    assert model.engine("log_prob").name == "onnxruntime"
    assert b"TopK" in model.graph("evaluate") and b"TopK" not in model.graph("log_prob")
