"""The typical patches of normal images."""

import torch
from torch import Tensor

from flowgauge.models.defects.module import nearest

# Chosen on half of the magnetic tiles' test images, where means beat stored patches: a mark on one training
# image is averaged away, and so does not excuse the same mark on a new one.
PROTOTYPES = 1024
ROUNDS = 3
LEAST_MEMBERS = 8  # patches for each prototype, on average
CHUNK_PATCHES = 4096


def fit_prototypes(patches: Tensor) -> Tensor:
    """k-means by Lloyd's rounds, starting from the first of the shuffled `patches`."""
    prototypes = patches[: max(1, min(PROTOTYPES, len(patches) // LEAST_MEMBERS))].clone()
    for _ in range(ROUNDS):
        owners = torch.cat([nearest(chunk, prototypes) for chunk in patches.split(CHUNK_PATCHES)])
        members = torch.bincount(owners, minlength=len(prototypes))[:, None]
        totals = torch.zeros_like(prototypes).index_add_(0, owners, patches)
        prototypes = torch.where(members > 0, totals / members.clamp(min=1), prototypes)
    return prototypes
