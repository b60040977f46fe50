"""Changes to a model folder. Wherever one is stopped, the folder is as it was before or as it is after."""

import json
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from flowgauge.models.errors import InputError, ModelError
from flowgauge.models.manifest import Manifest
from flowgauge.models.migrations import FORMAT_VERSION
from flowgauge.models.store import durable, history
from flowgauge.models.store.history import Change
from flowgauge.models.store.permissions import ANYBODY, Readers
from flowgauge.models.store.reading import (
    CANDIDATE,
    CURRENT,
    ENCODER_GRAPH_DATA,
    ENCODER_WEIGHTS,
    MANIFEST,
    REPORT,
    candidate_version,
    checksum,
    current_if_any,
    current_version,
    manifest_checksum,
    named_in,
    no_version,
    read_history,
    read_manifest,
    verify,
    version_path,
    versions,
)


def add_version(
    folder: Path,
    manifest: Manifest,
    files: dict[str, bytes],
    report: Callable[[int], bytes] | None = None,
    readers: Readers = ANYBODY,
    candidate: bool = False,
    weights_of: int | None = None,
) -> int:
    """Write a new version and make it current. `report` makes the report, given the version's number.

    It becomes the candidate instead if that is asked for, or if it could not answer today's requests.
    `weights_of` is the version that the `files` were read from, if only the calibration is new.
    """
    checksums = {name: checksum(content) for name, content in files.items()}
    manifest = {**manifest, "format_version": FORMAT_VERSION, "checksums": checksums}
    manifest["manifest_checksum"] = manifest_checksum(manifest)
    action = history.CALIBRATE if weights_of else history.TRAIN
    files = files | {MANIFEST: json.dumps(manifest, indent=1).encode()}
    with _changing(folder, f"could not write a model to {folder}", create=True):
        changes = read_history(folder)
        # Past the deleted versions too, so that within a folder a number means one thing.
        used = [named_in(folder / CANDIDATE) or 0, *versions(folder), *(change.version for change in changes)]
        version = max(used) + 1
        if candidate := candidate or bool(_differences_from_current(folder, manifest)):
            _keep_from_becoming_current(folder, changes, version)
        files |= {REPORT: report(version)} if report else {}
        _write_version(folder, version, files, readers, _originals(folder, checksums, weights_of))
        _switch(folder, changes, Change.now(version, history.CANDIDATE if candidate else action))
    return version


def objection(folder: Path, version: int) -> str | None:
    """Why the version must not simply become the current one, and how to go on; None if it may."""
    if reasons := _differences_from_current(folder, read_manifest(folder, version)):
        return (
            f"version {version} could not answer the current version's requests: {'; '.join(reasons)}. "
            "Train into another folder, or change the callers and run "
            f"`flowgauge promote {shlex.quote(f'{folder}:{version}')} --force`"
        )
    return None


def _differences_from_current(folder: Path, manifest: Manifest) -> list[str]:
    from flowgauge.models.store.compatibility import differences  # the schemas are slow to import

    # The history knows what callers use even if the file `current` is damaged.
    for version in reversed(history.lineage(read_history(folder))):
        with suppress(ModelError):
            return differences(read_manifest(folder, version), manifest)
    return []


def promote(folder: Path, version: int | None = None, force: bool = False) -> int:
    """Make a version current, by default the candidate."""
    with _changing(folder, f"could not promote a version of {folder}"):
        if version is None and (version := candidate_version(folder)) is None:
            raise ModelError(
                f"{folder} has no candidate; add one with --candidate, or name a version as MODEL:N"
            )
        _go_to(folder, Change.now(version, history.PROMOTE), force)
    return version


def rollback(folder: Path, to: int | None = None) -> int:
    """Go back to the version `to`, by default the `rollback_target`. Nothing is deleted."""
    with _changing(folder, f"could not roll {folder} back"):
        if to is None and (to := rollback_target(folder)) is None:
            current = current_if_any(folder) or "that it should name"
            raise ModelError(f"{folder} has no usable version before version {current}")
        was_current = any(change.version == to and change.makes_current for change in read_history(folder))
        _go_to(folder, Change.now(to, history.ROLLBACK), force=was_current)
    return to


def rollback_target(folder: Path) -> int | None:
    """The last whole version that was current before this one.

    If the file `current` is damaged, that is the version which it last named.
    """
    current = current_if_any(folder)
    for version in reversed(history.lineage(read_history(folder))):
        with suppress(ModelError):
            if version != current and verify(folder, version):
                return version
    return None


def prune(folder: Path, keep: int) -> list[int]:
    """Delete all but the newest `keep` versions, the current one, the candidate and the rollback target."""
    if keep < 0:
        raise InputError("the number of versions to keep must not be negative")
    with _changing(folder, f"could not prune {folder}"):
        changes, newest_first = read_history(folder), versions(folder)[::-1]
        needed = {current_version(folder), candidate_version(folder), rollback_target(folder)}
        unwanted = sorted(set(newest_first[keep:]) - needed)
        deleting = folder / ".deleting"
        shutil.rmtree(deleting, ignore_errors=True)
        for version in unwanted:
            # Out of sight first, so that half a version is never taken for one.
            version_path(folder, version).rename(deleting)
            durable.sync_folder(folder)
            shutil.rmtree(deleting)
            changes.append(Change.now(version, history.PRUNE))
            _record(folder, changes)
    return unwanted


@contextmanager
def _changing(folder: Path, failure: str, create: bool = False) -> Iterator[None]:
    if not (create or versions(folder)):
        raise no_version(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            _forget_promoted_candidate(folder)
            yield
    except OSError as error:
        raise ModelError(f"{failure}: {error.strerror}") from None


def _go_to(folder: Path, change: Change, force: bool) -> None:
    verify(folder, change.version)
    if not force and (message := objection(folder, change.version)):
        raise ModelError(message)
    if change.version != named_in(folder / CURRENT):
        _switch(folder, read_history(folder), change)


def _keep_from_becoming_current(folder: Path, changes: list[Change], version: int) -> None:
    """A folder with neither `current` nor `candidate` uses its newest version, so write one of them first."""
    _record(folder, changes)
    if not (folder / CURRENT).exists():
        if current := current_if_any(folder):
            durable.replace(folder / CURRENT, f"{current}\n".encode())
        elif not (folder / CANDIDATE).exists():
            durable.replace(folder / CANDIDATE, f"{version}\n".encode())


def _originals(folder: Path, checksums: dict[str, str], weights_of: int | None) -> dict[str, list[Path]]:
    """The files of other versions that each new one could share, the likeliest first.

    Apart from an encoder, what was trained anew is never shared, so that damage to it leaves a way back.
    """
    originals = {name: [version_path(folder, weights_of) / name] if weights_of else [] for name in checksums}
    if encoder := checksums.keys() & {ENCODER_WEIGHTS, ENCODER_GRAPH_DATA}:
        for version in reversed(versions(folder)):
            with suppress(ModelError):
                theirs = read_manifest(folder, version)["checksums"]
                for name in encoder:
                    if theirs.get(name) == checksums[name]:
                        originals[name].append(version_path(folder, version) / name)
    return originals


def _write_version(
    folder: Path, version: int, files: dict[str, bytes], readers: Readers, originals: dict[str, list[Path]]
) -> None:
    staging = folder / ".staging"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        readers.restrict(staging)
        for name, content in files.items():
            if not any(_link(own, staging / name, content, readers) for own in originals.get(name, ())):
                durable.write(staging / name, content)
                readers.restrict(staging / name)
        durable.sync_folder(staging)
        staging.rename(version_path(folder, version))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _link(original: Path, path: Path, content: bytes, readers: Readers) -> bool:
    """Share a file on disk, if it is undamaged and a copy would have the same owner and permissions."""
    path.touch()
    readers.restrict(path)
    wanted = path.stat()
    path.unlink()
    with suppress(OSError):
        found = original.stat()
        alike = (found.st_mode, found.st_uid, found.st_gid) == (wanted.st_mode, wanted.st_uid, wanted.st_gid)
        if alike and original.read_bytes() == content:
            path.hardlink_to(original)
            return True
    return False


def _switch(folder: Path, earlier: list[Change], change: Change) -> None:
    """The history is written on both sides of the switch, so a stop at any point leaves it true."""
    _record(folder, earlier)
    durable.replace(folder / (CURRENT if change.makes_current else CANDIDATE), f"{change.version}\n".encode())
    with suppress(OSError):  # the switch has happened, and readers infer the rest
        _record(folder, [*earlier, change])
        _forget_promoted_candidate(folder)


def _record(folder: Path, changes: list[Change]) -> None:
    durable.replace(folder / history.HISTORY, history.dump(changes))


def _forget_promoted_candidate(folder: Path) -> None:
    """Otherwise a rollback would make it the candidate again."""
    if (candidate := named_in(folder / CANDIDATE)) and candidate == named_in(folder / CURRENT):
        (folder / CANDIDATE).unlink()
        durable.sync_folder(folder)
