"""Brings what an earlier release saved to today's form. Files on disk are never changed."""

import copy
from typing import TYPE_CHECKING

from flowgauge.models.manifest import Manifest

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 2

_RENAMED_WEIGHTS = {"scales.tamed_": "scales.arcsinh_", "scorer.pardon.": "scorer.sparse_columns."}


def upgrade_manifest(manifest: Manifest) -> Manifest:
    if manifest.get("format_version") == 1:
        manifest = copy.deepcopy(manifest)
        _from_format_1(manifest)
        manifest["format_version"] = 2
    return manifest


def _from_format_1(manifest: Manifest) -> None:
    table = manifest["embedding"]["schema"] if "embedding" in manifest else manifest["schema"]
    for column in table["columns"]:
        del column["rare"]  # the names of pooled categories, many of them held by a single training row
        if column["kind"] in ("date", "time_of_day", "weekday"):
            has_time = column["kind"] == "time_of_day" or column["decimals"] != 0
            column["notation"] = {"zone": "UTC", "has_time": has_time}


def upgrade_weights(weights: "dict[str, Tensor]") -> "dict[str, Tensor]":
    for old, new in _RENAMED_WEIGHTS.items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    return weights


def upgrade_series_weights(weights: "dict[str, Tensor]") -> "dict[str, Tensor]":
    """Format 2 had two features fewer, compared all at every length, and did not whiten the levels."""
    import torch

    if "neighbours.compared" in weights:
        return weights
    features, channels, lengths = weights["neighbours.medians"].shape
    added = torch.ones(2, channels, lengths)
    return weights | {
        "neighbours.medians": torch.cat([weights["neighbours.medians"], 0 * added]),
        "neighbours.compared": torch.arange(features).repeat(lengths, 1),
        "neighbours.weights": weights["neighbours.weights"].permute(2, 0, 1)[:, None],
        "neighbours.whitening": torch.zeros(lengths, channels, channels),
        "scorer.spreads": torch.cat([weights["scorer.spreads"], added]),
    }
