"""A model folder: versions v1, v2, ... that never change, and the files `current` and `candidate`.

`current` names the version in use, and `candidate` the one that is on trial beside it.
"""

# ruff: noqa: F401 - the rest of flowgauge uses these as `store.NAME`
from flowgauge.models.store.changes import add_version, objection, promote, prune, rollback
from flowgauge.models.store.reading import (
    CANDIDATE,
    CURRENT,
    ENCODER_GRAPH_DATA,
    ENCODER_WEIGHTS,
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
    plain_weights,
    read,
    read_history,
    verify,
    version_path,
    versions,
)
