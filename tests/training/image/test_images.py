"""Images through Python, the command line and a real server. One test downloads the default backbone."""

import base64
import io
import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import flowgauge
from flowgauge import FlowDetector, FlowgaugeError, InputError
from flowgauge.cli import main
from flowgauge.models import store
from flowgauge.models.engines import torchscript
from flowgauge.models.engines.kernels import with_fewer_kernels
from flowgauge.models.image.backbone import load_backbone
from flowgauge.models.image.glow import ImageGlow
from flowgauge.models.image.module import rebuild
from flowgauge.models.layers.weights import seeded
from tests.pictures import PICTURE, Image, encoded, png_claiming, saved, spots, text, tiny_backbone
from tests.serving import serve

transformers = pytest.importorskip("transformers", reason="needs the images extra")

SMALL = {"layers": 2, "hidden": 16, "random_state": 0}


def tinted(images, tint=(1.0, 0.6, 0.2)):
    return (images[..., None] * tint).astype(np.uint8)


def run(*arguments):
    """The command's error message, or None."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", ["flowgauge", *map(str, arguments)])
        main()
    return ending.value.code or None


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="module")
def backbone(home):
    return tiny_backbone(home)


@pytest.fixture(scope="module")
def glow(home, backbone):
    detector = FlowDetector("glow", backbone=backbone, epochs=4, **SMALL).fit(spots(1200))
    detector.save(home / "glow")
    return detector


@pytest.fixture(scope="module")
def photos(home):
    """Orange spots, of several sizes and formats, among things that are not images."""
    folder = home / "photos"
    (folder / "more").mkdir(parents=True)
    for number in range(60):
        name = ["{:02}.png", "{:02}.JPG", "more/{:02}.png"][number % 3].format(number)
        Image.fromarray(tinted(spots(1, number, (120 + number, 150))[0])).save(folder / name)
    (folder / "notes.txt").write_text("not an image")
    (folder / "._00.png").write_text("left by macOS")
    return folder


@pytest.fixture(scope="module")
def orange(home, photos, backbone):
    small = ["--layers", 2, "--hidden", 16, "--epochs", 3]
    assert run("train", photos, "--out", home / "orange", "--backbone", backbone, *small) is None
    return home / "orange"


@pytest.fixture(scope="module")
def server(home, glow, orange):
    (home / "bare").mkdir()
    (home / "bare" / "transformers.py").write_text("raise ImportError('serving must not need this')")
    with serve(home / "glow", orange, env={"PYTHONPATH": str(home / "bare")}) as server:
        yield server


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (PICTURE, "even if n is 1"),
        (np.zeros((2, 3, 8, 8)), "1 to 4 channels"),
        (PICTURE[None] * 1.0, "image 1: its float64 values must lie from 0 to 1"),
        (np.full((1, 8, 8), np.nan), "run from nan"),
    ],
)
def test_a_doubtful_array_is_refused(glow, array, cause):
    with pytest.raises(InputError, match=cause):
        glow.predict(array)


def test_glow_is_a_density_of_pixel_values():
    with seeded(0):
        flow = ImageGlow((2, 2, 1), steps=2, hidden=4)
    generator = torch.Generator().manual_seed(0)
    for weight in flow.parameters():
        weight.data += 0.05 * torch.randn(weight.shape, generator=generator)
    values = 256 * torch.quasirandom.SobolEngine(4, scramble=True, seed=0).draw(2**16)
    with torch.no_grad():
        assert float(flow.log_density(values).exp().mean()) * 256**4 == pytest.approx(1, abs=0.01)


def test_glow_learns_the_pixels_but_judges_by_the_backbone(glow):
    fresh, plain = spots(600, 1), np.arange(20, 40, dtype=np.uint8)[:, None, None].repeat(16, 1).repeat(16, 2)
    assert -glow.log_prob(fresh).mean() / 256 / math.log(2) < 4.6  # the noise alone takes 3.6 bits
    assert (glow.predict(fresh) == -1).mean() < 0.04
    assert (glow.predict(plain) == -1).all()
    assert (glow.predict(tinted(fresh[:20])) == -1).all()
    assert glow.drift(255 - fresh[:50])["drifted"] and not glow.drift(fresh)["drifted"]


def test_an_image_scores_the_same_alone_in_any_form_and_after_loading(home, glow):
    images = spots(9, 2)
    loaded = flowgauge.load(home / "glow")
    assert loaded.get_params()["backbone"] == glow.backbone
    for method in ("score_samples", "log_prob"):
        wanted = getattr(glow, method)(images)
        forms = [[images[0]], Image.fromarray(images[1]), encoded(images[2]), images[3:] / 255]
        found = np.concatenate([getattr(loaded, method)(form) for form in forms])
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    assert loaded.model_.engine("evaluate").name != "torchscript"


def test_a_model_survives_pickling_freezing_and_rebuilding_from_its_weights(home, glow):
    images = torch.from_numpy(spots(3, 2))
    manifest, files = store.read(home / "glow")
    for module in (
        pickle.loads(pickle.dumps(glow)).model_.module,
        with_fewer_kernels(torchscript.load(files[store.SCRIPT]), "evaluate", torch.device("cpu")),
        rebuild(manifest, store.plain_weights(files)),
    ):
        with torchscript.running():
            found = module.cpu().evaluate(images)
        wanted = [glow.log_prob(images), -glow.score_samples(images)]
        np.testing.assert_allclose(torch.stack(found), wanted, rtol=1e-4, atol=5e-4)


def test_an_error_within_a_frozen_model_is_raised_and_is_no_crash(glow):
    frozen = with_fewer_kernels(glow.model_.module, "score", torch.device("cpu"))
    with pytest.raises(torch.jit.Error, match="must be uint8"):
        frozen.score(torch.zeros(1, 16, 16))


def test_glow_samples_encodes_and_decodes(glow):
    samples = glow.sample(200, seed=0)
    assert samples.shape == (200, 16, 16) and samples.dtype == np.uint8
    assert np.abs(samples.mean(0) - spots(200).mean(0)).mean() < 8
    np.testing.assert_array_equal(samples, glow.sample(200, seed=0))
    assert glow.sample(200, seed=0, temperature=0.3).std(0).mean() < 0.5 * samples.std(0).mean()
    path = glow.encode(spots(50, 3), layers=True)
    assert len(path) == 1 + len(glow.model_.manifest["density"]["layers"])
    assert path[-1].shape == (50, 256) and 0.7 < path[-1].std() < 1.3
    np.testing.assert_array_equal(glow.decode(path[-1]), spots(50, 3))
    with pytest.raises(InputError, match="row 1 is not a latent, which is 256 finite numbers"):
        glow.decode(path[-1] * np.inf)


def test_colour_glow_of_an_odd_size_from_an_npy_file_with_copies(tmp_path, backbone):
    np.save(tmp_path / "normal.npy", tinted(spots(10, size=(7, 11))).repeat(100, 0).astype(np.float32))
    detector = FlowDetector("glow", backbone=backbone, epochs=1, **SMALL).fit(tmp_path / "normal.npy")
    samples = detector.sample(3, seed=0)
    assert samples.shape == (3, 8, 12, 3)
    np.testing.assert_array_equal(detector.decode(detector.encode(samples)), samples)
    assert (detector.predict(tmp_path / "normal.npy") == -1).mean() <= 0.01


def test_the_command_line_scores_a_folder_and_names_its_files(orange, photos, tmp_path, capsys):
    assert run("score", orange, photos, "--out", tmp_path / "own.csv") is None
    own = pd.read_csv(tmp_path / "own.csv")
    assert list(own) == ["log_prob", "score", "p_value", "is_ood", "file"]
    assert len(own) == 60 and own.file.tolist()[::59] == ["00.png", "more/59.png"] and own.is_ood.sum() <= 1

    for label, tint in (("normal", (1.0, 0.6, 0.2)), ("anomaly", (0.2, 0.6, 1.0))):
        (tmp_path / "test" / label).mkdir(parents=True)
        for number, image in enumerate(tinted(spots(5, 99, (50, 40)), tint)):
            Image.fromarray(image).save(tmp_path / "test" / label / f"{number}.bmp")
    capsys.readouterr()
    assert run("evaluate", orange, tmp_path / "test", "--label", "folder", "--json") is None
    assert json.loads(capsys.readouterr().out)["detection_rate"] == 1
    assert run("info", orange) is None
    assert "112 x 112, colour" in capsys.readouterr().out


def test_the_command_line_writes_samples_as_pngs(home, glow, tmp_path):
    command = ["sample", home / "glow", "-n", 3, "--seed", 5]
    assert run(*command, "--out", tmp_path / "new") is None
    written = [np.asarray(Image.open(path)) for path in sorted((tmp_path / "new").iterdir())]
    np.testing.assert_allclose(np.array(written, int), glow.sample(3, seed=5), atol=1)
    assert "sample-1.png is there already" in run(*command, "--out", tmp_path / "new")
    assert "--out must name a folder" in run(*command)


def test_what_cannot_be_done_says_so(orange, photos, backbone, tmp_path):
    train = ["--out", tmp_path / "model", "--backbone", backbone]
    assert "train with --arch glow" in run("sample", orange, "--out", tmp_path / "samples")
    assert "only models of tables can explain" in run("score", orange, photos, "--explain")
    assert "--label folder" in run("evaluate", orange, photos, "--label", "y")
    assert "no columns" in run("train", photos, *train, "--ignore", "x")
    assert "holds no image" in run("train", tmp_path, *train)
    assert "cannot be loaded" in run("train", photos, "--out", tmp_path / "model", "--backbone", tmp_path)
    for number, image in enumerate(spots(6)):
        (tmp_path / f"{number}.png").write_bytes(encoded(image)[: 70 if number == 4 else None])
    assert f"{tmp_path / '4.png'}: it cannot be read" in run("train", tmp_path, *train)
    assert not (tmp_path / "model").exists() and not (tmp_path / "samples").exists()


@pytest.mark.parametrize("absent", ["transformers", "PIL.Image"])
def test_a_missing_extra_is_named(absent, photos, backbone, monkeypatch):
    monkeypatch.setitem(sys.modules, absent, None)
    with pytest.raises(FlowgaugeError, match=r"pip install '\.\[images\]'"):
        FlowDetector(backbone=backbone).fit(photos)


def test_convolutional_and_fixed_size_backbones(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[1, 1])
    resnet = load_backbone(saved(transformers.ResNetForImageClassification, config, tmp_path / "resnet"))
    size = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(**size, image_size=32)
    vit = saved(transformers.ViTForImageClassification, config, tmp_path / "vit")
    images = torch.from_numpy(PICTURE[None])
    assert [part.shape for part in resnet(images)] == [(1, 8), (1, 12)]
    assert load_backbone(vit).side == 32
    torch.testing.assert_close(load_backbone(vit)(images), load_backbone(vit)(images))
    config = transformers.CLIPConfig(text_config=size, vision_config=size | {"image_size": 64})
    clip = load_backbone(saved(transformers.CLIPModel, config, tmp_path / "clip"))
    assert clip.side == 64 and [part.shape for part in clip(images)] == [(1, 8)] * 3
    with pytest.raises(InputError, match="cannot embed an image of 48 x 48 pixels"):
        load_backbone(vit, 48)


def test_flow_pt_takes_any_size_with_torch_alone(home, glow, tmp_path):
    images = spots(2, 4, (70, 45))
    torch.save(torch.from_numpy(images), tmp_path / "images.pt")
    code = (
        "import sys; sys.modules.update(flowgauge=None, transformers=None, PIL=None); import torch;"
        "model, images = torch.jit.load(sys.argv[1]), torch.load(sys.argv[2]);"
        "print([model.log_prob(images).tolist(), model.score(images).tolist()])"
    )
    command = [sys.executable, "-c", code, home / "glow" / "v1" / "flow.pt", tmp_path / "images.pt"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    np.testing.assert_allclose(found, [glow.log_prob(images), -glow.score_samples(images)], 1e-4, 1e-4)


def test_served_images_score_as_they_do_offline(server, orange, photos, tmp_path):
    assert run("score", orange, photos, "--out", tmp_path / "scores.csv") is None
    offline = pd.read_csv(tmp_path / "scores.csv")
    files = [(photos / name).read_bytes() for name in offline.file]
    served = server.post("/log_prob", model="orange", inputs=[text(content) for content in files])
    for field in ("log_prob", "score", "p_value", "is_ood"):
        np.testing.assert_allclose(served[field], offline[field], rtol=1e-4, atol=1e-4)
    body = {"content": files[1], "headers": {"Content-Type": "image/jpeg"}}
    alone = server.client.post("/log_prob?model=orange", **body).json()
    assert alone["score"] == pytest.approx([offline.score[1]], rel=1e-4, abs=1e-4)
    assert server.client.get("/models").json()["models"][0]["schema"]["kind"] == "image"


def test_served_glow_samples_encodes_and_decodes(server):
    drawn = server.post("/sample", model="glow", n=3, seed=1)
    image = Image.open(io.BytesIO(base64.b64decode(drawn["samples"][0])))
    assert (image.format, image.mode, image.size) == ("PNG", "L", (16, 16))
    scored = server.post("/log_prob", model="glow", inputs=drawn["samples"])
    np.testing.assert_allclose(scored["log_prob"], drawn["log_prob"], rtol=1e-4)
    latent = server.post("/encode", model="glow", inputs=drawn["samples"])["latent"]
    assert server.post("/decode", model="glow", inputs=latent, layers=True)["outputs"] == drawn["samples"]


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/log_prob", {"inputs": [text(png_claiming(9000, 9000))]}, "outside the limit"),
        ("/sample", {}, "cannot sample"),
        ("/explain", {"inputs": [text(encoded(PICTURE))]}, "only models of tables"),
        ("/encode", {"inputs": [text(encoded(PICTURE))]}, "cannot encode"),
    ],
)
def test_served_refusals(server, path, fields, cause):
    response = server.client.post(path, json={"model": "orange", **fields})
    assert response.status_code == 400 and cause in response.json()["error"]


def test_the_default_backbone_tells_digits_from_pieces_of_a_photograph(tmp_path):
    from huggingface_hub import hf_hub_download
    from sklearn.datasets import load_digits, load_sample_image

    try:
        hf_hub_download("facebook/dinov2-small", "config.json")
    except Exception as error:
        pytest.skip(f"the default backbone cannot be downloaded: {error}")
    digits = load_digits().images / 16
    pieces = load_sample_image("china.jpg")[200:328:4, :320:4, 1].reshape(4, 8, 10, 8).swapaxes(1, 2)
    detector = FlowDetector(epochs=2, **SMALL).fit(digits[:40])
    test = [*digits[40:50], *pieces.reshape(-1, 8, 8)[::4]]
    scores = -flowgauge.load(detector.save(tmp_path / "digits")).score_samples(test)
    assert roc_auc_score([0] * 10 + [1] * 10, scores) > 0.9
