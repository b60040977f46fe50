"""Versions with one encoder keep one copy of its files."""

import shutil

import numpy as np
import pytest

import flowgauge
from flowgauge import ModelError
from flowgauge.models import store
from flowgauge.models.engines.onnx_runtime import onnxruntime
from flowgauge.training.export import export, save
from tests.pictures import panels

SHARED = (store.ENCODER_WEIGHTS, store.ENCODER_GRAPH_DATA)


@pytest.fixture(scope="module")
def retrained(defects_model):
    """Another model with the same encoder, and its artifact."""
    model = flowgauge.load(defects_model).fit(panels(30, seed=1)).model_
    return model, export(model)


@pytest.fixture
def folder(defects_model, tmp_path):
    return shutil.copytree(defects_model, tmp_path / "model")


def shared_files(folder, first, second):
    paths = store.version_path(folder, first).iterdir()
    return {path.name for path in paths if path.samefile(store.version_path(folder, second) / path.name)}


def test_training_again_shares_the_encoder_and_pruning_keeps_it(folder, retrained):
    for _ in range(2):
        save(*retrained, folder)
    assert shared_files(folder, 1, 3) == set(SHARED)
    assert all((folder / "v3" / name).stat().st_size for name in SHARED)
    assert store.prune(folder, 1) == [1]
    loaded, rows = flowgauge.load(folder).model_, retrained[0].schema.from_python(panels(2))
    np.testing.assert_array_equal(loaded.evaluate(rows), retrained[0].evaluate(rows))
    assert loaded.describe()["engines"] == {"patches": "onnxruntime"}


def test_a_damaged_encoder_is_named_and_not_passed_on(folder, retrained):
    (folder / "v1" / store.ENCODER_GRAPH_DATA).write_bytes(b"half")
    with pytest.raises(ModelError, match=r"encoder\.onnx\.data does not match"):
        flowgauge.load(folder)
    assert store.verify(folder, save(*retrained, folder))
    assert shared_files(folder, 1, 2) == {store.ENCODER_WEIGHTS}


def test_onnx_runtime_alone_opens_the_graph(defects_model):
    model = flowgauge.load(defects_model).model_
    session, tiles = (
        onnxruntime.InferenceSession(defects_model / "v1" / "patches.onnx"),
        model.example("patches"),
    )
    np.testing.assert_allclose(
        session.run(None, {"rows": tiles}), model.engine("patches").run(tiles), rtol=1e-4
    )
