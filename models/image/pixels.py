"""Image files and arrays, to and from uint8 arrays of [height, width, 3]."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from flowgauge.models.errors import FlowgaugeError, InputError
from flowgauge.models.extras import require

MAX_PIXELS = 64_000_000
MAX_SIDE = 65_535
WEB_FORMATS = ("PNG", "JPEG")


@contextmanager
def naming(image: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{image}: {error}") from None


def check_stack(array: np.ndarray) -> None:
    # One colour image would otherwise pass for many grey ones, each three pixels wide.
    if array.ndim not in (3, 4) or (array.ndim == 3 and array.shape[2] <= 4):
        raise InputError(
            "images must have the shape [n, height, width] or [n, height, width, channels], "
            f"even if n is 1, but the array has {list(array.shape)}"
        )


def check_size(height: int, width: int) -> None:
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE and height * width <= MAX_PIXELS):
        raise InputError(
            f"its {width} x {height} pixels are outside the limit of {MAX_PIXELS:,} in all "
            f"and 1 to {MAX_SIDE:,} a side"
        )


def decode(source: bytes | Path, formats: tuple[str, ...] = WEB_FORMATS) -> np.ndarray:
    """The size is checked before anything is decompressed."""
    pillow = require("PIL.Image")
    try:
        with pillow.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats
        ) as image:
            return from_pillow(image)
    except FlowgaugeError:
        raise
    except pillow.DecompressionBombError:
        raise InputError(f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
    except pillow.UnidentifiedImageError:
        raise InputError(f"it is not a {', '.join(formats[:-1])} or {formats[-1]} image") from None
    except Exception as error:  # Pillow's decoders fail with many types, which have no common base
        raise InputError(f"it cannot be read ({getattr(error, 'strerror', None) or error})") from None


def from_pillow(image: Any) -> np.ndarray:
    """Upright, on white where it is transparent, and with the top 8 of 16 bits."""
    check_size(image.height, image.width)
    if image.mode in ("I", "F"):
        raise InputError("it has 32 bits a pixel, which leaves white undefined; save it with 8 or 16")
    if image.getexif().get(0x0112, 1) != 1:  # Orientation
        image = require("PIL.ImageOps").exif_transpose(image)
    if image.mode.startswith("I;16"):
        return from_array(np.asarray(image))
    if image.has_transparency_data:
        return _on_white(np.asarray(image.convert("RGBA")))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def from_array(image: np.ndarray, white: float = 1.0) -> np.ndarray:
    """One image, with its channels last if it has any. Floats run from 0 to `white`."""
    if image.ndim == 2:
        image = image[:, :, None]
    if image.ndim != 3 or not 1 <= image.shape[2] <= 4 or image.dtype.kind not in "biuf":
        raise InputError(
            "it must hold numbers as [height, width] or [height, width, 1 to 4 channels], "
            f"not {image.dtype.name} as {list(image.shape)}"
        )
    check_size(*image.shape[:2])
    if image.dtype.name == "uint16":
        image = (image >> 8).astype(np.uint8)
    elif image.dtype != np.uint8:
        top = {"f": white, "b": 1}.get(image.dtype.kind, 255)
        if not 0 <= image.min() <= image.max() <= top:
            raise InputError(
                f"its {image.dtype.name} values must lie from 0 to {top:g}, "
                f"but run from {image.min():g} to {image.max():g}; send uint8 to be sure of the scale"
            )
        image = np.rint(image.astype(np.float32) * (255 / top)).astype(np.uint8)
    if image.shape[2] in (2, 4):
        image = _on_white(image)
    return np.array(np.broadcast_to(image, (*image.shape[:2], 3)), order="C")


def _on_white(image: np.ndarray) -> np.ndarray:
    darkness, opacity = 255 - image[:, :, :-1], image[:, :, -1:]
    ink = np.multiply(darkness, opacity, dtype=np.uint16)
    ink += 127
    ink //= 255
    return 255 - ink.astype(np.uint8)


def is_grey(images: np.ndarray) -> bool:
    return all(np.array_equal(images[..., 0], images[..., channel]) for channel in (1, 2))


def to_png(image: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    require("PIL.Image").fromarray(image[:, :, 0] if is_grey(image) else image).save(buffer, "PNG")
    return buffer.getvalue()
