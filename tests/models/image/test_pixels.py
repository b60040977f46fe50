"""Picture files and arrays of every kind become the same pixels, or are refused with the cause."""

import base64

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flowgauge import InputError
from flowgauge.models.image import pixels, schema
from flowgauge.models.image.schema import ImageSchema
from tests.pictures import PICTURE, Image, encoded, png_claiming, text

AS_IS = ImageSchema((6, 10))


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.rot90(PICTURE, turns)
    np.testing.assert_array_equal(pixels.decode(encoded(stored, exif=exif)), PICTURE)
    plain, tagged = (pixels.decode(encoded(stored, "JPEG", **options)) for options in ({}, {"exif": exif}))
    np.testing.assert_array_equal(tagged, np.rot90(plain, -turns))


@given(arrays(np.uint8, st.tuples(st.integers(1, 5), st.integers(1, 5), st.sampled_from([2, 4]))))
def test_alpha_is_laid_on_white_alike_in_files_and_arrays(image):
    opacity = image[:, :, -1:] / 255
    wanted = np.broadcast_to(image[:, :, :-1] * opacity + 255 * (1 - opacity), (*image.shape[:2], 3))
    np.testing.assert_allclose(pixels.from_array(image), wanted, atol=0.5)
    np.testing.assert_array_equal(pixels.decode(encoded(image)), pixels.from_array(image))


def test_palette_grey_16_bit_and_cmyk_files():
    palette = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    palette.putpalette([200, 10, 20, 0, 0, 90])
    assert pixels.decode(encoded(palette)).tolist() == [[[200, 10, 20], [0, 0, 90]]]
    assert pixels.decode(encoded(palette, transparency=1)).tolist() == [[[200, 10, 20], [255, 255, 255]]]
    grey = PICTURE[:, :, :1].repeat(3, 2)
    for stored in (grey[:, :, 0], grey[:, :, 0].astype(np.uint16) * 257):
        np.testing.assert_array_equal(pixels.decode(encoded(stored)), grey)
    np.testing.assert_array_equal(pixels.decode(encoded(grey[:, :, 0] > 99)), 255 * (grey > 99))
    red = pixels.decode(encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"))
    np.testing.assert_allclose(red[0, 0].astype(int), [255, 0, 0], atol=2)


def test_arrays_of_every_type_and_base64_of_every_form_give_the_same_image():
    for array in (PICTURE / 255, PICTURE.astype(int), PICTURE.astype(">u2") * 257):
        np.testing.assert_array_equal(AS_IS.from_array(array[None])[0], PICTURE)
    [plain] = AS_IS.to_json(PICTURE[None])
    forms = [plain, f"data:image/png;base64,{plain}", base64.encodebytes(encoded(PICTURE)).decode()]
    np.testing.assert_array_equal(AS_IS.from_json(forms), [PICTURE] * 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (text(png_claiming(9000, 9000)), "9000 x 9000 pixels are outside the limit"),
        (text(png_claiming(60_000, 60_000)), "more pixels than the limit"),
        (text(png_claiming(1, 1_000_000)), "65,535 a side"),
        (text(encoded(PICTURE)[:90]), "truncated"),
        (text(encoded(PICTURE, "GIF")), "not a PNG or JPEG image"),
        ("https://example.invalid/a.png", "URLs are never fetched"),
        ("é!", "not valid base64"),
        ([1, 2], "as base64 text"),
    ],
    ids=range(8),
)
def test_a_bad_image_is_named_with_its_cause(bad, cause):
    with pytest.raises(InputError, match=rf"image 2 \(inputs\[1\]\): .*{cause}"):
        AS_IS.from_json([text(encoded(PICTURE)), bad])


@given(st.sampled_from(["PNG", "JPEG"]), st.integers(0, 10_000), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused(format, place, damage):
    content = bytearray(encoded(PICTURE, format))
    place %= len(content)
    content[place : place + len(damage)] = damage
    try:
        assert AS_IS.from_json(AS_IS.parse(bytes(content), 1)).shape == (1, 6, 10, 3)
    except InputError as error:
        assert str(error).startswith("image 1 in the body: it")


def test_a_request_is_bounded_as_a_whole(monkeypatch):
    with pytest.raises(InputError, match="8000 images, more than this model's limit of 7133"):
        ImageSchema((112, 112)).from_array(np.zeros((8000, 1, 5), np.uint8))
    monkeypatch.setattr(schema, "MAX_PIXELS_AT_ONCE", 150)
    with pytest.raises(InputError, match=r"image 3 .* past the limit of 150 pixels"):
        AS_IS.from_json([text(encoded(PICTURE))] * 5)
