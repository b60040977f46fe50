"""Brings what an earlier release saved to today's form. Files on disk are never changed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

_RENAMED_WEIGHTS = {"scales.tamed_": "scales.arcsinh_", "scorer.pardon.": "scorer.sparse_columns."}


def upgrade_weights(weights: "dict[str, Tensor]") -> "dict[str, Tensor]":
    for old, new in _RENAMED_WEIGHTS.items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    return weights
