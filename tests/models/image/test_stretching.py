"""Products stretch a grid as torch's own bicubic interpolation does."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import interpolate

from flowgauge.models.image.stretching import StretchByProducts

SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(SIZES, SIZES, st.sampled_from([{}, {"align_corners": True}, {"antialias": True}]))
def test_any_grid_is_stretched_as_by_torch(old, new, options):
    planes = torch.randn(1, 3, *old, generator=torch.Generator().manual_seed(0))
    with StretchByProducts():
        found = interpolate(planes, size=new, mode="bicubic", **options)
    torch.testing.assert_close(found, interpolate(planes, new, mode="bicubic", **options), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options", [{"size": (5, 9), "mode": "bilinear"}, {"scale_factor": 1.3, "mode": "bicubic"}]
)
def test_other_interpolation_is_left_alone(options):
    planes = torch.randn(1, 3, 7, 7, generator=torch.Generator().manual_seed(0))
    with StretchByProducts():
        found = interpolate(planes, **options)
    assert torch.equal(found, interpolate(planes, **options))
