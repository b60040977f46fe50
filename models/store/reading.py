"""What a model folder holds. Reading takes no lock, since every change is one rename."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from flowgauge.models.errors import ModelError
from flowgauge.models.manifest import Manifest
from flowgauge.models.migrations import FORMAT_VERSION, upgrade_manifest
from flowgauge.models.store import history

if TYPE_CHECKING:
    from torch import Tensor

MANIFEST, SCRIPT, WEIGHTS, REPORT = "manifest.json", "flow.pt", "weights.safetensors", "report.html"
# An encoder's plain weights, and its part of the ONNX graph. Versions with one encoder share them.
ENCODER_WEIGHTS, ENCODER_GRAPH_DATA = "encoder.safetensors", "encoder.onnx.data"
CURRENT, CANDIDATE = "current", "candidate"


class Identity(NamedTuple):
    """A version by its content. Its number alone comes again when a folder is deleted and trained anew."""

    version: int
    checksum: str


def locate(model: Path, version: int | None = None) -> tuple[Path, int | None]:
    """The folder and the version. `model` may name both as FOLDER:N, unless that is a folder's own name."""
    match = re.fullmatch(r"(.+):([0-9]{1,9})", str(model))
    if not match or os.path.exists(model):  # noqa: PTH110
        return model, version
    if version not in (None, int(match[2])):
        raise ModelError(f"{model} names one version, but version {version} was asked for too")
    return Path(match[1]), int(match[2])


def choose(model: Path, version: int | None = None) -> tuple[Path, int]:
    """As `locate`, with the current version if none is named."""
    folder, version = locate(model, version)
    return folder, current_version(folder) if version is None else version


def version_path(folder: Path, version: int) -> Path:
    return folder / f"v{version}"


def versions(folder: Path) -> list[int]:
    try:
        names = [path.name for path in folder.iterdir()]
    except OSError as error:
        raise ModelError(f"{folder} is not a model folder: {error.strerror}") from None
    return sorted(int(name[1:]) for name in names if re.fullmatch(r"v[1-9][0-9]{0,8}", name))


def current_version(folder: Path) -> int:
    try:
        return int((folder / CURRENT).read_text())
    except (FileNotFoundError, NotADirectoryError):
        return _unnamed_current(folder)
    except (OSError, ValueError):
        raise ModelError(
            f"{folder / CURRENT} is damaged: it should hold a version's number; `flowgauge rollback` mends it"
        ) from None


def _unnamed_current(folder: Path) -> int:
    """`current` was deleted or never copied, or training was stopped before it named the first version."""
    found, changes = versions(folder), history.recorded(folder)
    if not found:
        raise no_version(folder)
    if standing := [version for version in history.lineage(changes) if version in found]:
        return standing[-1]
    if (folder / CANDIDATE).exists() or any(change.action == history.CANDIDATE for change in changes):
        raise ModelError(
            f"{folder} has no current version; make its candidate current with `flowgauge promote`"
        )
    return found[-1]


def no_version(folder: Path) -> ModelError:
    return ModelError(f"{folder} holds no model version; make one with `flowgauge train`")


def current_if_any(folder: Path) -> int | None:
    with suppress(ModelError):
        return current_version(folder)
    return None


def candidate_version(folder: Path) -> int | None:
    """The version on trial, if any. It is never the current one, and asking never fails."""
    version = named_in(folder / CANDIDATE)
    with suppress(OSError):
        if version and version != current_if_any(folder) and version_path(folder, version).is_dir():
            return version
    return None


def named_in(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(path.read_text())
    return None


def identify(folder: Path, version: int) -> Identity:
    """Cheap enough to ask every second. The checksum is empty if the manifest cannot be read."""
    path = version_path(folder, version) / MANIFEST
    with suppress(OSError, ValueError, KeyError, TypeError):
        status = path.stat()
        return Identity(version, _stated_checksum(path, (status.st_ino, status.st_ctime_ns, status.st_size)))
    return Identity(version, "")


@lru_cache(maxsize=256)
def _stated_checksum(path: Path, file_state: tuple[int, ...]) -> str:
    return json.loads(path.read_bytes())["manifest_checksum"]


def read(folder: Path, version: int | None = None) -> tuple[Manifest, dict[str, bytes]]:
    """A version's manifest, in today's format, and its files, all checked against their checksums."""
    version = current_version(folder) if version is None else version
    manifest, path = read_manifest(folder, version), version_path(folder, version)
    with _naming_damage(path):
        files = {name: (path / name).read_bytes() for name in manifest["checksums"]}
    for name, content in files.items():
        if checksum(content) != manifest["checksums"][name]:
            raise ModelError(f"{path} is damaged: {name} does not match its checksum")
    return manifest, files


def plain_weights(files: dict[str, bytes]) -> "dict[str, Tensor]":
    """All of a version's weights, as its kind's `rebuild` takes them."""
    from safetensors.torch import load  # the commands on versions start without torch

    return load(files[WEIGHTS]) | (load(files[ENCODER_WEIGHTS]) if ENCODER_WEIGHTS in files else {})


def verify(folder: Path, version: int | None = None) -> Manifest:
    return read(folder, version)[0]


def read_manifest(folder: Path, version: int) -> Manifest:
    path = version_path(folder, version)
    if version not in (found := versions(folder)):
        if version == named_in(folder / CURRENT):
            raise ModelError(f"{path} is damaged: it is not there; `flowgauge rollback` goes back")
        raise ModelError(f"{folder} has no version {version}; it has {', '.join(map(str, found)) or 'none'}")
    with _naming_damage(path):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"{path} has format version {manifest['format_version']}, but this flowgauge reads "
                f"versions up to {FORMAT_VERSION}; upgrade flowgauge"
            )
        if manifest["manifest_checksum"] != manifest_checksum(manifest):
            raise ModelError(f"{path} is damaged: {MANIFEST} does not match its checksum")
    return upgrade_manifest(manifest)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"{path} is damaged: {Path(error.filename).name}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise ModelError(f"{path} is damaged: {MANIFEST} is not a flowgauge manifest") from None


def read_history(folder: Path) -> list[history.Change]:
    return history.read(folder, current_if_any(folder), candidate_version(folder), versions(folder))


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def manifest_checksum(manifest: Manifest) -> str:
    rest = {key: value for key, value in manifest.items() if key != "manifest_checksum"}
    return checksum(json.dumps(rest, sort_keys=True).encode())
