"""`flowgauge bundle`: a bento that holds this code and exactly one version of one model."""

import os
import re
import shutil
import stat
import sys
import tempfile
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement

from flowgauge.models import store
from flowgauge.models.errors import FlowgaugeError, one_line
from flowgauge.models.kinds import load_schema
from flowgauge.models.manifest import Manifest, holds_training_rows

_ENTRY = '''"""Serves the model that lies beside this file."""

import json
import os
from pathlib import Path

folders = Path(__file__).with_name("model").iterdir()
os.environ["FLOWGAUGE_MODELS"] = json.dumps([str(folder) for folder in folders])

from flowgauge.service.bento import Flowgauge
'''
# These reach the image only. Its port has to be reachable, so the container asks for a key to start.
# uv, which fills the image, would otherwise take the torch that brings gigabytes of CUDA libraries.
_IMAGE_VARIABLES = {"FLOWGAUGE_HOST": "0.0.0.0", "BENTOML_DO_NOT_TRACK": "true", "UV_TORCH_BACKEND": "cpu"}


def bundle(model: Path) -> str:
    """Build the bento in BentoML's store, and return its tag."""
    model, version = store.choose(model)
    manifest = store.verify(model, version)
    name = model.resolve().name

    os.environ["BENTOML_DO_NOT_TRACK"] = "true"
    import bentoml
    from bentoml._internal.bento.build_config import BentoEnvSchema

    with tempfile.TemporaryDirectory(prefix="flowgauge-bundle-") as scratch:
        context = Path(scratch)
        _copy_code(context / "flowgauge")
        _copy_version(model, version, context / "model" / name)
        (context / "bundled_model.py").write_text(_ENTRY)
        before = dict(os.environ)
        try:
            bento = bentoml.build(
                "bundled_model:Flowgauge",
                name=re.sub(r"[^a-z0-9]+", "-", f"flowgauge-{name.lower()}")[:63].strip("-"),
                labels={"model-version": str(version)},
                build_ctx=scratch,
                envs=[BentoEnvSchema(key, value) for key, value in _IMAGE_VARIABLES.items()],
                python={"packages": _requirements(manifest), "lock_packages": False},
            )
        except (bentoml.exceptions.BentoMLException, OSError) as error:
            raise FlowgaugeError(f"the bento could not be built: {one_line(error)}") from error
        finally:
            os.environ.clear()
            os.environ.update(before)  # building imports the entry file
    if holds_training_rows(manifest):
        print(
            "This bento holds training rows. Guard it, and any image of it, as you guard the data.",
            file=sys.stderr,
        )
    return str(bento.tag)


def _copy_code(target: Path) -> None:
    """The package as installed, with real folders where a checkout has links, which BentoML would drop."""
    parts = ("models", "training", "service")
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_folder_of("flowgauge"), target, ignore=shutil.ignore_patterns("__pycache__", *parts))
    for part in parts:
        shutil.copytree(_folder_of(f"flowgauge.{part}"), target / part, ignore=skip)


def _folder_of(package: str) -> str:
    return import_module(package).__path__[0]


def _copy_version(model: Path, version: int, target: Path) -> None:
    """What not everybody may read becomes the owner's alone, because a copy belongs to another group.

    BentoML keeps the modes of files but not of folders, and gives the files to the image's user.
    """
    source, copy = store.version_path(model, version), store.version_path(target, version)
    shutil.copytree(source, copy)
    is_open = all(folder.stat().st_mode & stat.S_IXOTH for folder in (source, *source.resolve().parents))
    for path in filter(Path.is_file, copy.rglob("*")):
        if not (is_open and path.stat().st_mode & stat.S_IROTH):
            path.chmod(0o600)
    store.verify(target)


def _requirements(manifest: Manifest) -> list[str]:
    """flowgauge's dependencies, pinned to the versions installed here."""
    requirements = [Requirement(line) for line in metadata.requires("flowgauge") or ()]
    names = [r.name for r in requirements if r.marker is None or r.marker.evaluate({"extra": ""})]
    names += load_schema(manifest["schema"]).requires
    # A local version, as in 2.15.0+cpu, names a build that the public index does not have.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names if name != "bentoml"]
