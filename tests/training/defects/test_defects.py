"""A model of defects, from training to its maps in Python, in files and over HTTP."""

import base64
import io
import json

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import flowgauge
from flowgauge import FlowDetector, InputError
from flowgauge.cli import app
from flowgauge.models import store
from flowgauge.models.defects.features import load_patch_backbone
from flowgauge.models.engines import torchscript
from flowgauge.models.model import Model
from flowgauge.training.offline.calibrate import calibrate
from flowgauge.training.offline.compare import compare
from tests.pictures import Image, encoded, panels, saved, stained, text
from tests.serving import serve

STAINED = stained(panels(1, seed=1)[0], 12, 44)


@pytest.fixture(scope="module")
def detector(defects_model):
    return flowgauge.load(defects_model)


@pytest.fixture(scope="module")
def server(defects_model, numeric_model):
    with serve(defects_model, numeric_model) as server:
        yield server


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def write(folder, images):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return folder


def holds(box, y, x):
    return box["y"] <= y < box["y"] + box["height"] and box["x"] <= x < box["x"] + box["width"]


@pytest.mark.parametrize(
    ("image", "y", "x"),
    [
        (STAINED, 12, 44),
        (np.kron(STAINED, np.ones((3, 3), np.uint8)), 36, 132),  # the same view
        (stained(panels(1, size=(101, 37))[0], 82, 11), 82, 11),
        (stained(panels(1, size=(300, 900))[0], 252, 604), 252, 604),  # in tiles
    ],
)
def test_a_stain_is_found_in_the_images_own_pixels(image, y, x, detector):
    result = detector.judge([image], maps=True).iloc[0]
    assert result.is_ood and result.heat_map.shape == image.shape
    box = result.boxes[0]
    assert holds(box, y, x) and holds(box, *np.unravel_index(result.heat_map.argmax(), image.shape))
    assert box["width"] * box["height"] < image.size / 8
    assert box["score"] == pytest.approx(result.score) == pytest.approx(result.heat_map.max(), rel=0.1)


def test_two_stains_get_two_boxes(detector):
    (boxes,) = detector.judge([stained(STAINED, 36, 12)], maps=True).boxes
    assert sorted((holds(box, 12, 44), holds(box, 36, 12)) for box in boxes) == [(False, True), (True, False)]


def test_new_images_are_flagged_at_the_rate_and_only_those_have_boxes(detector):
    results = detector.judge(panels(600, seed=2), maps=True)
    assert 0.02 < results.is_ood.mean() < 0.1
    assert results.is_ood.tolist() == [bool(boxes) for boxes in results.boxes]


def test_the_rate_holds_when_each_training_image_has_copies(defects_model):
    detector = flowgauge.load(defects_model).fit(np.repeat(panels(40, seed=7), 4, axis=0))
    assert "near copies" in detector.model_.manifest["training"]["split"]
    assert detector.judge(panels(200, seed=8)).is_ood.mean() < 0.12


def test_torchscript_alone_tiles_as_the_engine_does(detector, defects_model):
    script = torchscript.load(store.read(defects_model)[1][store.SCRIPT])
    for images in (panels(2), panels(2, size=(290, 410)), panels(2, size=(1, 9))):
        wanted = detector.judge(list(images))[["log_prob", "score"]].T
        np.testing.assert_allclose(torch.stack(script(torch.tensor(images))).detach(), wanted, rtol=1e-3)
    assert detector.model_.describe()["engines"] == {"patches": "onnxruntime"}


def test_log_prob_is_the_flows_density_of_each_patch(detector):
    module = detector.model_.module
    tile = torch.tensor(STAINED)[None, :, :, None].expand(-1, -1, -1, 3)
    points = module.embedder(tile)[0].flatten(0, 2) @ module.components
    noise = module.flow(points)[0]
    slopes = torch.autograd.functional.jacobian(lambda x: module.flow(x)[0].sum(0), points).transpose(0, 1)
    wanted = torch.distributions.Normal(0, 1).log_prob(noise).sum() + slopes.slogdet()[1].sum()
    assert detector.log_prob([STAINED])[0] == pytest.approx(wanted.item(), rel=1e-3)


def test_score_writes_maps_and_overlays(detector, defects_model, tmp_path):
    plain = panels(1, seed=3, size=(40, 72))[0]
    data = write(
        tmp_path / "data", {"a/one.v2.png": STAINED, "a/0.png": plain, "b/0.png": plain, "b/0.bmp": plain}
    )
    run("score", defects_model, data, "--maps", maps := tmp_path / "maps", "--out", tmp_path / "scores.csv")
    written = {path.relative_to(maps).as_posix() for path in maps.rglob("*.npy")}
    assert written == {"one.v2.npy", "a/0.npy", "b/0.png.npy", "b/0.bmp.npy"}
    wanted = detector.judge([STAINED], maps=True).iloc[0]
    np.testing.assert_array_equal(np.load(maps / "one.v2.npy"), wanted.heat_map)
    red, _, blue = np.array(Image.open(maps / "one.v2.png")).astype(int).transpose(2, 0, 1)
    assert red[12, 44] > blue[12, 44] + 50
    assert np.mean(np.array(Image.open(maps / "a/0.png")) == plain[:, :, None]) > 0.5
    assert pd.read_csv(tmp_path / "scores.csv", index_col="file").score["a/one.v2.png"] == pytest.approx(
        wanted.score
    )


def test_maps_never_replace_the_images(defects_model, numeric_model, tmp_path):
    data = write(tmp_path / "data", {"one.png": STAINED})
    for source, maps in ((data, data), (data, data / "maps"), (data / "one.png", data)):
        with pytest.raises(InputError, match="among the images"):
            run("score", defects_model, source, "--maps", maps)
    with pytest.raises(InputError, match="--kind defects"):
        run("score", numeric_model, data, "--maps", tmp_path / "maps")


def test_evaluate_takes_masks(detector, defects_model, tmp_path):
    images = {"anomaly/0.png": STAINED, "normal/0.png": panels(1, seed=4)[0]}
    mask = np.zeros_like(STAINED)
    mask[5:30, 30:50] = 1
    data, masks = write(tmp_path / "data", images), write(tmp_path / "masks", {"0_mask.png": mask})
    command = "evaluate", defects_model, data, "--label", "folder", "--masks", masks
    heat = np.ravel(detector.judge(data, maps=True).heat_map.tolist())
    wanted = roc_auc_score(np.ravel([mask, 0 * mask]), heat)
    assert json.loads(run(*command, "--json"))["pixel_auroc"] == pytest.approx(wanted, abs=1e-3)
    write(masks, {"0_mask.png": mask.T})
    with pytest.raises(InputError, match=r"has 48 x 64 pixels, but anomaly/0\.png has 64 x 48"):
        run(*command)
    (masks / "0_mask.png").rename(masks / "1.png")
    with pytest.raises(InputError, match=r"no mask for anomaly/0\.png"):
        run(*command)


def test_calibrating_passes_over_training_images_and_shares_the_files(detector, tmp_path):
    folder = detector.save(tmp_path / "model")
    np.save(data := tmp_path / "recent.npy", np.concatenate([panels(200)[:30], panels(40, seed=5) // 2]))
    assert calibrate(folder, data)["left_out"] == {"used in training": 30}
    assert (folder / "v1" / store.SCRIPT).samefile(folder / "v2" / store.SCRIPT)
    old, new = (flowgauge.load(folder, version).model_ for version in (1, 2))
    assert compare(old, new, data)["models"][0]["flagged_alone"] > 30


def test_the_service_gives_maps(server, detector):
    wanted = detector.judge([STAINED], maps=True).iloc[0]
    inputs = ["broken", text(encoded(STAINED))]
    reply = server.post("/log_prob", inputs=inputs, maps=True, row_errors=True, model="panels")
    nothing, found = reply["maps"]
    assert (
        nothing is None and found["boxes"] == wanted.boxes and (found["height"], found["width"]) == (48, 64)
    )
    levels = np.array(Image.open(io.BytesIO(base64.b64decode(found["heat_map"]))))
    np.testing.assert_allclose(levels, (128 * wanted.heat_map / found["threshold"]).clip(max=255), atol=24)
    assert server.metric("flowgauge_ood_rows_total", model="panels") >= 1
    assert "maps" not in server.post("/log_prob", inputs=inputs[1:], model="panels")
    assert server.post("/log_prob", inputs=[], maps=True, model="panels")["maps"] == []
    headers = {"Content-Type": "image/png"}
    raw = server.client.post("/log_prob?maps=true&model=panels", content=encoded(STAINED), headers=headers)
    assert raw.json()["maps"] == [found]


def test_maps_that_cannot_be_given_are_refused(server):
    reply = server.client.post("/log_prob", json={"inputs": [], "maps": True, "model": "numeric"})
    assert reply.status_code == 400 and "--kind defects" in reply.text
    body = {"inputs": [text(encoded(STAINED))], "maps": True, "model": "panels"}
    assert (
        server.client.post("/log_prob", json=body, headers={"Accept": "application/x-npy"}).status_code == 406
    )
    assert "ask for its maps" in server.client.post("/explain", json=body).text


def test_the_client_gives_what_python_does(server, detector, tmp_path):
    write(tmp_path, {"a.jpg": STAINED, "b.tiff": STAINED.T})
    images = [tmp_path / "a.jpg", tmp_path / "b.tiff", STAINED / 255, *panels(20, seed=6, size=(30, 50))]
    with flowgauge.Client(server.url, model="panels") as client:
        pd.testing.assert_frame_equal(client.log_prob(images, maps=True), detector.judge(images, maps=True))
        pd.testing.assert_frame_equal(client.log_prob(images), detector.judge(images))
        lenient = client.log_prob(images, 0.5, maps=True)
        assert lenient.is_ood.tolist() == [bool(boxes) for boxes in lenient.boxes]
        with pytest.raises(InputError, match="image 24"):
            client.log_prob([*images, b"\x89PNG, cut short"])


def test_a_convolutional_backbone_and_images_of_many_sizes(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4)
    backbone = saved(transformers.ResNetModel, config, tmp_path / "backbone")
    images = [panels(1, seed, (40 + seed, 90 - seed))[0] for seed in range(20)]
    options = {
        "kind": "defects",
        "backbone": backbone,
        "image_size": 64,
        "epochs": 1,
        "layers": 1,
        "hidden": 8,
    }
    loaded = flowgauge.load(FlowDetector(random_state=0, **options).fit(images).save(tmp_path / "model"))
    assert loaded.predict([stained(images[0], 20, 40, side=20)]) == [-1]


def test_a_backbone_without_a_grid_of_patches_is_refused(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.SwinConfig(embed_dim=4, depths=[1, 1], num_heads=[1, 1])
    with pytest.raises(InputError, match="no grid of patches"):
        load_patch_backbone(saved(transformers.SwinModel, config, tmp_path))


def test_an_exported_backbone_resizes_only_one_plane_at_a_time(defects_model):
    model = Model.load(defects_model, device="cpu")
    graph = onnx.load_from_string(model.graph("patches")).graph
    assert model.engine("patches").name == "onnxruntime"
    assert [node.op_type for node in graph.node].count("Resize") == 2  # of the two identity matrices


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_an_encoders_helpers_do_not_change_its_answers(defects_model, threads):
    alone, shared = (Model.load(defects_model, device="cpu", threads=count) for count in (1, threads))
    rows = alone.schema.from_python(panels(5))
    assert shared.engine("patches").name == "onnxruntime"
    np.testing.assert_allclose(shared.evaluate(rows), alone.evaluate(rows), rtol=1e-6)
