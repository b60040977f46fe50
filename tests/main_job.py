"""The main job, done by the flowgauge that is installed beside this Python. `make check-versions` runs it."""

import argparse
import base64
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
from packaging.requirements import Requirement
from packaging.version import Version
from serving import serve
from tables import mixed_rows

FLOWGAUGE = Path(sys.executable).with_name("flowgauge")
TINY = ["--layers=1", "--hidden=16", "--epochs=3"]
REQUEST_ROWS = 1000


def flowgauge(*arguments):
    result = subprocess.run([FLOWGAUGE, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def check_floors():
    """A floor that another package overrides has not been tried."""
    untried = []
    for requirement in map(Requirement, metadata.requires("flowgauge")):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("images", "ray")):
            installed = Version(metadata.version(requirement.name)).public
            (floor,) = [bound.version for bound in requirement.specifier if bound.operator == ">="]
            if Version(installed) != Version(floor):
                untried.append(f"{requirement.name}>={installed}")
    assert not untried, f"these floors cannot be installed, and should be raised: {untried}"


def check_usage():
    """An old typer beside a new click lets a missing argument through."""
    result = subprocess.run([FLOWGAUGE, "train"], capture_output=True, text=True)
    assert "Missing argument" in result.stderr, result.stderr


def assert_same(found, wanted):
    for name in ("log_prob", "score", "p_value"):
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=1e-3, err_msg=name)
    np.testing.assert_array_equal(found["is_ood"], wanted["is_ood"])


def train_score_and_serve(work, data, scored, inputs, options):
    """`inputs` are the rows of `scored`, as a caller would send them. Returns the offline scores."""
    flowgauge("train", data, "--out", work / "model", *options)
    flowgauge("score", work / "model", scored, "--out", work / "scores.csv")
    offline, replies = pd.read_csv(work / "scores.csv"), []
    with serve(command=[FLOWGAUGE, "serve", work / "model"]) as server:
        (model,) = server.client.get("/models").json()["models"]
        assert model["engines"]["evaluate"] != "torchscript", f"no fast engine was used:\n{server.log()}"
        assert server.client.get("/explorer").status_code == 200
        for start in range(0, len(inputs), REQUEST_ROWS):
            reply = server.post("/log_prob", inputs=inputs[start : start + REQUEST_ROWS])
            replies.append(pd.DataFrame(reply))
    assert_same(pd.concat(replies), offline)
    print(
        f"{len(offline):,} rows of {scored.name}, {offline['is_ood'].sum():,} flagged: HTTP and offline agree"
    )
    return offline


def check_table(work, data, scored):
    options = [] if data else TINY
    if not data:
        mixed_rows(2000).to_csv(data := work / "rows.csv", index=False)
    scored = scored or data
    table = pd.read_csv(scored)
    table = table[table.columns.intersection(pd.read_csv(data, nrows=0).columns)]  # without any label
    inputs = table.astype(object).where(table.notna(), None).to_dict("records")
    offline = train_score_and_serve(work, data, scored, inputs, options)

    (work / "parts").mkdir()
    table.to_parquet(work / "parts" / "all.parquet")
    flowgauge("score", work / "model", work / "parts", "--ray", "--out", work / "ray.csv")
    assert_same(pd.read_csv(work / "ray.csv"), offline)
    print("Ray and offline agree")


def check_images(work):
    import transformers
    from PIL import Image

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(work / "backbone")
    (folder := work / "pictures").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (300, 16, 16, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / f"{index:03}.png")
    inputs = [base64.b64encode(path.read_bytes()).decode() for path in sorted(folder.iterdir())]
    train_score_and_serve(work, folder, folder, inputs, ["--backbone", work / "backbone", *TINY])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", choices=["lowest", "highest"])
    parser.add_argument("--data", type=Path, help="a CSV file of normal rows; by default, made-up ones")
    parser.add_argument("--score", type=Path, help="a CSV file to score; by default, the training file")
    given = parser.parse_args()
    print(f"The {given.versions} versions, with torch {metadata.version('torch')}", flush=True)
    if given.versions == "lowest":
        check_floors()
    check_usage()
    with tempfile.TemporaryDirectory() as tables, tempfile.TemporaryDirectory() as images:
        check_table(Path(tables), given.data, given.score)
        check_images(Path(images))
