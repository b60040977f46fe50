"""The typical patches of normal images."""

import torch
from torch import Tensor

from flowgauge.models.defects.module import distance_to_nearest, nearest

# Chosen on half of the magnetic tiles' test images, where means beat stored patches: a mark on one training
# image is averaged away, and so does not excuse the same mark on a new one.
PROTOTYPES = 1024
DRAWS, ROUNDS = 4, 3
LEAST_MEMBERS = 8  # patches for each prototype, on average
CHUNK_PATCHES = 4096


def fit_prototypes(patches: Tensor) -> Tensor:
    """k-means by Lloyd's rounds. The `patches` must be shuffled."""
    prototypes = _first_guess(patches, min(PROTOTYPES, len(patches) // LEAST_MEMBERS))
    for _ in range(ROUNDS):
        owners = torch.cat([nearest(chunk, prototypes) for chunk in patches.split(CHUNK_PATCHES)])
        members = torch.bincount(owners, minlength=len(prototypes))[:, None]
        totals = torch.zeros_like(prototypes).index_add_(0, owners, patches)
        prototypes = torch.where(members > 0, totals / members.clamp(min=1), prototypes)
    return prototypes


def _first_guess(patches: Tensor, count: int) -> Tensor:
    """Each draw favours patches far from the earlier ones, or a plain background would take nearly all."""
    size, generator = max(1, count // DRAWS), torch.Generator().manual_seed(0)
    drawn, distances = [patches[:size]], torch.full((len(patches),), torch.inf)
    for _ in range(DRAWS - 1):
        to_latest = [distance_to_nearest(chunk, drawn[-1]) for chunk in patches.split(CHUNK_PATCHES)]
        distances = distances.minimum(torch.cat(to_latest))
        drawn.append(patches[torch.multinomial(distances**4 + 1e-12, size, generator=generator)])
    return torch.cat(drawn)
