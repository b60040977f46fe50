"""What a bento gives away, and what its image would install. tests/service serves the bentos."""

import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path
from subprocess import run

import pytest
import yaml
from packaging.requirements import Requirement

from flowgauge.models import store
from flowgauge.service import bundle
from tests.deploy.files import ROOT
from tests.serving import FLOWGAUGE


def build(command, home):
    """The bento's folder, and what the command said on standard error."""
    variables = os.environ | {"BENTOML_HOME": str(home), "BENTOML_DO_NOT_TRACK": "true"}
    result = run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (source,) = home.glob("bentos/*/*/src")
    return source.parent, result.stderr


def assert_installs_a_cpu_torch_with_torchscript(bento):
    lines = (bento / "env/python/requirements.txt").read_text().splitlines()
    (torch,) = [found for found in map(Requirement, filter(None, lines)) if found.name == "torch"]
    assert "2.16.0" not in torch.specifier
    dockerfile = (bento / "env/docker/Dockerfile").read_text()
    assert dockerfile.index("UV_TORCH_BACKEND=cpu") < dockerfile.index("pip install -r")


def test_a_bundle_of_a_private_model_is_private_and_says_that_it_holds_rows(mixed_model, tmp_path):
    model = shutil.copytree(mixed_model, tmp_path / "model")
    for path in store.version_path(model, 1).iterdir():
        path.chmod(0o640)
    bento, said = build([*FLOWGAUGE, "bundle", model], tmp_path / "bentoml")
    assert "holds training rows" in said
    assert {stat.S_IMODE(path.stat().st_mode) for path in bento.glob("src/model/model/v1/*")} == {0o600}
    # The image's user can read them, because it becomes their owner.
    dockerfile = (bento / "env/docker/Dockerfile").read_text()
    assert "COPY --chown=bentoml:bentoml . ./" in dockerfile and "USER bentoml" in dockerfile
    assert_installs_a_cpu_torch_with_torchscript(bento)


def test_a_bento_of_the_checkout_installs_the_same_way(tmp_path):
    bento, _ = build([sys.executable, "-m", "bentoml", "build"], tmp_path)
    assert_installs_a_cpu_torch_with_torchscript(bento)
    variables = yaml.safe_load((ROOT / "bentofile.yaml").read_text())["envs"]
    assert {entry["name"]: entry["value"] for entry in variables} == bundle._IMAGE_VARIABLES


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "wanted"),
    [(0o755, 0o644, 0o644), (0o755, 0o640, 0o600), (0o750, 0o644, 0o600)],
    ids=["open", "closed files", "closed folder"],
)
def test_the_copy_is_open_only_if_the_model_is(folder_mode, file_mode, wanted, numeric_model, tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # nobody else can enter pytest's own folders
        model = Path(shutil.copytree(numeric_model, name, dirs_exist_ok=True))
        for path in model.rglob("*"):
            path.chmod(0o755 if path.is_dir() else file_mode)
        model.chmod(folder_mode)
        bundle._copy_version(model, 1, tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "v1").iterdir()} == {wanted}
