"""A model folder: versions v1, v2, ... that never change, and a file `current` that names the one in use."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from flowgauge.models import history
from flowgauge.models.errors import ModelError
from flowgauge.models.manifest import Manifest
from flowgauge.models.migrations import FORMAT_VERSION, upgrade_manifest
from flowgauge.models.permissions import ANYBODY, Readers

MANIFEST, SCRIPT, WEIGHTS, REPORT = "manifest.json", "flow.pt", "weights.safetensors", "report.html"
CURRENT = "current"


class Identity(NamedTuple):
    """A version by its content. Its number alone comes again when a folder is deleted and trained anew."""

    version: int
    checksum: str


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
        # Training was stopped between writing the first version and naming it.
        if found := versions(folder):
            return found[-1]
        raise ModelError(f"{folder} holds no model version; make one with `flowgauge train`") from None
    except (OSError, ValueError):
        raise ModelError(
            f"{folder / CURRENT} is damaged: it should hold a version's number; `flowgauge rollback` mends it"
        ) from None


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
    path = version_path(folder, current_version(folder) if version is None else version)
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"{path} has format version {manifest['format_version']}, but this flowgauge reads "
                f"versions up to {FORMAT_VERSION}; upgrade flowgauge"
            )
        if manifest["manifest_checksum"] != _manifest_checksum(manifest):
            raise ModelError(f"{path} is damaged: {MANIFEST} does not match its checksum")
        files = {name: (path / name).read_bytes() for name in manifest["checksums"]}
    except OSError as error:
        raise ModelError(f"{path} is damaged: {Path(error.filename).name}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise ModelError(f"{path} is damaged: {MANIFEST} is not a flowgauge manifest") from None
    for name, content in files.items():
        if _checksum(content) != manifest["checksums"][name]:
            raise ModelError(f"{path} is damaged: {name} does not match its checksum")
    return upgrade_manifest(manifest), files


def verify(folder: Path, version: int | None = None) -> Manifest:
    return read(folder, version)[0]


def add_version(
    folder: Path,
    manifest: Manifest,
    files: dict[str, bytes],
    report: Callable[[int], bytes] | None = None,
    readers: Readers = ANYBODY,
) -> int:
    """Write a new version and make it current. However this is stopped, the folder stays usable.

    `report` makes the report, given the version's number.
    """
    checksums = {name: _checksum(content) for name, content in files.items()}
    manifest = {**manifest, "format_version": FORMAT_VERSION, "checksums": checksums}
    manifest["manifest_checksum"] = _manifest_checksum(manifest)
    files = files | {MANIFEST: json.dumps(manifest, indent=1).encode()}
    with _changing(folder, f"could not write a model to {folder}"):
        changes = read_history(folder)
        # Past the deleted versions too, so that within a folder a number means one thing.
        version = max([0, *versions(folder), *(change.version for change in changes)]) + 1
        _write_version(folder, version, files | ({REPORT: report(version)} if report else {}), readers)
        _make_current(folder, changes, history.Change.now(version, "train"))
    return version


def rollback(folder: Path) -> int:
    """Go back to the last whole version that was current before this one. Nothing is deleted.

    If the file `current` is damaged, that is the version which it last named.
    """
    if not versions(folder):
        raise ModelError(f"{folder} holds no model version; make one with `flowgauge train`")
    with _changing(folder, f"could not roll {folder} back"):
        current, changes = _current_if_any(folder), read_history(folder)
        for version in reversed(history.lineage(changes)):
            if version != current and _is_whole(folder, version):
                _make_current(folder, changes, history.Change.now(version, history.ROLLBACK))
                return version
    raise ModelError(f"{folder} has no usable version before version {current or 'that it should name'}")


def read_history(folder: Path) -> list[history.Change]:
    return history.read(folder, _current_if_any(folder), versions(folder))


def _current_if_any(folder: Path) -> int | None:
    with suppress(ModelError):
        return current_version(folder)
    return None


def _is_whole(folder: Path, version: int) -> bool:
    with suppress(ModelError):
        return bool(verify(folder, version))
    return False


@contextmanager
def _changing(folder: Path, failure: str) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield
    except OSError as error:
        raise ModelError(f"{failure}: {error.strerror}") from None


def _write_version(folder: Path, version: int, files: dict[str, bytes], readers: Readers) -> None:
    staging = folder / ".staging"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        readers.restrict(staging)
        for name, content in files.items():
            _write(staging / name, content)
            readers.restrict(staging / name)
        _sync_folder(staging)
        staging.rename(version_path(folder, version))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _make_current(folder: Path, earlier: list[history.Change], change: history.Change) -> None:
    """The history is written on both sides of the switch, so a stop at any point leaves it true."""
    _replace(folder / history.HISTORY, history.dump(earlier))
    _replace(folder / CURRENT, f"{change.version}\n".encode())
    with suppress(OSError):  # the switch has happened, and reading the history infers it
        _replace(folder / history.HISTORY, history.dump([*earlier, change]))


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}")
    _write(draft, content)
    draft.replace(path)
    _sync_folder(path.parent)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _manifest_checksum(manifest: Manifest) -> str:
    rest = {key: value for key, value in manifest.items() if key != "manifest_checksum"}
    return _checksum(json.dumps(rest, sort_keys=True).encode())
