"""From an image to the tiles that the backbone sees, and back. TorchScript compiles all of it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flowgauge.models.image.resizing import conform


class Layout(NamedTuple):
    """How a model sizes and cuts images. Lengths are in pixels, unless their names say otherwise."""

    patch: int  # a patch's side, once the image is scaled
    scale: float
    view_height: int  # the training images' size, if all had one aspect ratio; otherwise 0
    view_width: int
    max_pixels: int  # of a scaled image, which bounds its time and memory
    tile_patches: int  # the most in one tile
    margin_patches: int  # that a tile shares with its neighbour on each side, only to see its surroundings


def scaled_size(height: int, width: int, layout: Layout) -> list[int]:
    """In whole patches. An image in the shape of every training image shows the same view, at any size."""
    skew = abs(height * layout.view_width - width * layout.view_height)
    if 100 * skew < height * layout.view_width:
        height, width = layout.view_height, layout.view_width
    scale = min(layout.scale, math.sqrt(layout.max_pixels / (height * width)))
    return [max(1, int(side * scale / layout.patch + 0.5)) * layout.patch for side in [height, width]]


def scale_images(images: Tensor, layout: Layout) -> Tensor:
    return conform(images, scaled_size(images.size(1), images.size(2), layout))


def tile_edges(rows: int, columns: int, layout: Layout) -> tuple[list[int], list[int]]:
    """Where a grid of patches is cut, down and across, into tiles that are about equal and about square."""
    down, across = 1, 1
    while math.ceil(rows / down) * math.ceil(columns / across) > layout.tile_patches:
        if rows / down > columns / across:
            down += 1
        else:
            across += 1
    return [rows * at // down for at in range(down + 1)], [columns * at // across for at in range(across + 1)]


def cut(images: Tensor, layout: Layout) -> list[Tensor]:
    """The tiles of scaled images [n, height, width, 3], in reading order and with their margins."""
    patch, margin = layout.patch, layout.margin_patches
    tops, lefts = tile_edges(images.size(1) // patch, images.size(2) // patch, layout)
    tiles: list[Tensor] = []
    for row in range(len(tops) - 1):
        band = images[:, max(0, tops[row] - margin) * patch : (tops[row + 1] + margin) * patch]
        for at in range(len(lefts) - 1):
            tiles.append(band[:, :, max(0, lefts[at] - margin) * patch : (lefts[at + 1] + margin) * patch])
    return tiles


def join(parts: list[Tensor], height: int, width: int, layout: Layout) -> Tensor:
    """[n, rows, columns, ...] for scaled images of this size, from the same for each of their tiles."""
    tops, lefts = tile_edges(height // layout.patch, width // layout.patch, layout)
    across, margin = len(lefts) - 1, layout.margin_patches
    bands: list[Tensor] = []
    for row in range(len(tops) - 1):
        band = [
            parts[row * across + at].narrow(2, min(lefts[at], margin), lefts[at + 1] - lefts[at])
            for at in range(across)
        ]
        bands.append(torch.cat(band, 2).narrow(1, min(tops[row], margin), tops[row + 1] - tops[row]))
    return torch.cat(bands, 1)
