"""Images keep their shape, and their tiles fit together again."""

import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from flowgauge.models.defects.tiling import Layout, cut, join, scaled_size

LAYOUT = Layout(
    patch=2, scale=0.5, view_height=0, view_width=0, max_pixels=10**6, tile_patches=30, margin_patches=2
)


@given(st.integers(1, 40), st.integers(1, 40))
def test_each_patch_comes_back_to_its_place_from_tiles_of_bounded_size(rows, columns):
    image = torch.arange(rows * columns * 4).reshape(1, 2 * rows, 2 * columns, 1)
    tiles = cut(image, LAYOUT)
    corners = join([tile[:, ::2, ::2] for tile in tiles], 2 * rows, 2 * columns, LAYOUT)
    assert torch.equal(corners, image[:, ::2, ::2])
    assert (len(tiles) == 1) == (rows * columns <= 30)
    assert all(max(1, tile.size(1) // 2 - 4) * max(1, tile.size(2) // 2 - 4) <= 30 for tile in tiles)


@given(st.integers(4, 2000), st.integers(4, 2000))
def test_both_sides_have_one_scale_to_within_half_a_patch(height, width):
    scaled = scaled_size(height, width, LAYOUT)
    assert abs(scaled[0] - height / 2) <= 1 and abs(scaled[1] - width / 2) <= 1


def test_the_training_images_view_has_one_size_at_any_resolution():
    layout = LAYOUT._replace(view_height=120, view_width=160)
    assert scaled_size(3000, 4000, layout) == scaled_size(60, 80, layout) == [60, 80]
    assert scaled_size(120, 320, layout) == [60, 160]


def test_extreme_sizes_stay_within_bounds():
    assert scaled_size(1, 1, LAYOUT) == [2, 2]
    assert math.prod(scaled_size(8000, 8000, LAYOUT)) == LAYOUT.max_pixels
