"""A model folder: versions v1, v2, ... that never change, and the files `current` and `candidate`.

`current` names the version in use, and `candidate` the one that is on trial beside it.
"""

from flowgauge.models.store.changes import add_version, objection, promote, prune, rollback, rollback_target
from flowgauge.models.store.reading import (
    CANDIDATE,
    CURRENT,
    MANIFEST,
    REPORT,
    SCRIPT,
    WEIGHTS,
    Identity,
    candidate_version,
    choose,
    current_if_any,
    current_version,
    identify,
    locate,
    manifest_checksum,
    read,
    read_history,
    verify,
    version_path,
    versions,
)

__all__ = [
    "CANDIDATE",
    "CURRENT",
    "MANIFEST",
    "REPORT",
    "SCRIPT",
    "WEIGHTS",
    "Identity",
    "add_version",
    "candidate_version",
    "choose",
    "current_if_any",
    "current_version",
    "identify",
    "locate",
    "manifest_checksum",
    "objection",
    "promote",
    "prune",
    "read",
    "read_history",
    "rollback",
    "rollback_target",
    "verify",
    "version_path",
    "versions",
]
