"""Brings what an earlier release saved to today's form. Files on disk are never changed."""

import copy
from typing import TYPE_CHECKING

from flowgauge.models.manifest import Manifest

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 6

_RENAMED_WEIGHTS = {"scales.tamed_": "scales.arcsinh_", "scorer.pardon.": "scorer.sparse_columns."}


def upgrade_manifest(manifest: Manifest) -> Manifest:
    if manifest.get("format_version") == 1:
        manifest = copy.deepcopy(manifest)
        _from_format_1(manifest)
    return manifest | {"format_version": FORMAT_VERSION}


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
    for scorer in [
        name.removesuffix("parts.whitening") for name in weights if name.endswith("parts.whitening")
    ]:
        if f"{scorer}parts.rank_share" not in weights:
            weights |= _neutral_weights(weights, scorer)
        # Format 4 measures the mean distance in the references' own spacings.
        copies = weights[f"{scorer}parts.references.copies"]
        weights.setdefault(f"{scorer}parts.references.spacings", copies.new_ones(copies.shape))
        # Before format 5, no relation read a column with gaps.
        if (first := weights.get(f"{scorer}relations.first")) is not None:
            relations = weights[f"{scorer}relations.weights"].shape[1]
            weights.setdefault(f"{scorer}relations.pardons", first.new_zeros(len(first), relations))
    return weights


def _neutral_weights(weights: "dict[str, Tensor]", scorer: str) -> "dict[str, Tensor]":
    """What format 3 added to the default scorer of a table, at values that change no score."""
    import torch

    own = {name.removeprefix(scorer): tensor for name, tensor in weights.items() if name.startswith(scorer)}
    width = len(own["space.mean"])
    added = {
        "parts.references.copies": torch.ones_like(own["parts.references.remoteness"]),
        "parts.rank_whitening": torch.eye(own["parts.references.ranks"].shape[2]),
        "parts.rank_share": torch.tensor(1.0),
        "parts.landmarks.metric": torch.eye(width),
    }
    if "parts.landmarks.samples" not in own:  # an embedding had no remoteness, so its level stays silent
        added |= {
            "parts.landmarks.samples": torch.zeros(1, 1, 1),
            "parts.landmarks.metric": torch.zeros(width, 1),
        }
        added |= {name: own[name][[0, 1, 1]] for name in ("levels.floors", "levels.knots", "levels.heights")}
        added["levels.heights"][2] = -100.0
    return {scorer + name: tensor for name, tensor in added.items()}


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
