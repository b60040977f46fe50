"""Images converted between the user's forms and the model's uint8 array of [n, height, width, 3]."""

import base64
import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from flowgauge.models.errors import InputError
from flowgauge.models.image import pixels
from flowgauge.models.image.pixels import check_stack, naming
from flowgauge.models.image.resizing import conform
from flowgauge.models.image.sources import Images, open_images
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import NPY, Schema

# A few bytes can stand for a large image, and a tiny one grows to the model's size.
MAX_BYTES_AT_ONCE = 2**28
MAX_PIXELS_AT_ONCE = 1_000_000_000
BATCH_IMAGES = 256

_DATA_URI = re.compile(r"data:[^,]{0,100};base64,", re.IGNORECASE)


class Pictures(Schema):
    """What the kinds whose rows are images share. `white` is the top of the range in arrays of floats."""

    unit = "image"
    media_types = (NPY, "image/png", "image/jpeg")
    requires = ("pillow",)
    is_costly = True
    keeps_size: ClassVar[bool] = False  # an image's own size counts, so a client must not shrink it
    white: float

    @abstractmethod
    def batches(self, images: Images) -> Iterator[np.ndarray]: ...

    def describe(self) -> dict[str, Any]:
        return self.to_manifest() | {"formats": pixels.WEB_FORMATS, "max_pixels": pixels.MAX_PIXELS}

    def parse(self, content: bytes, max_rows: int) -> list[Any]:
        return [content]

    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        return np.concatenate([*self.batches(open_images(data))])

    def to_json(self, rows: np.ndarray, latent: bool = False) -> list[str] | np.ndarray:
        return rows if latent else [base64.b64encode(pixels.to_png(image)).decode() for image in rows]


@dataclass(frozen=True)
class ImageSchema(Pictures):
    """Every image is stretched to `size`, which is (height, width). `grey` says that all in training were."""

    size: tuple[int, int]
    grey: bool = False
    white: float = 1.0

    kind = "image"
    chunk_rows = 4
    sampling_hint = "; train with --arch glow for that"

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of an image as the pixel flow sees it."""
        return (*self.size, 1 if self.grey else 3)

    @property
    def width(self) -> int:  # type: ignore[override]
        """The numbers in an image, and so in its latent."""
        return math.prod(self.shape)

    def to_manifest(self) -> dict[str, Any]:
        return {"kind": self.kind} | asdict(self)

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "ImageSchema":
        return cls((entry["size"][0], entry["size"][1]), entry["grey"], entry["white"])

    def example(self, count: int) -> np.ndarray:
        """Soft patches of grey."""
        coarse = np.random.default_rng(0).integers(0, 256, (count, 3, 3), dtype=np.uint8)
        return conform(torch.from_numpy(coarse), list(self.size)).contiguous().numpy()

    def fit_in(self, image: np.ndarray) -> np.ndarray:
        """One image from `pixels`, at the model's size."""
        return conform(torch.from_numpy(image)[None], list(self.size))[0].numpy()

    def batches(self, images: Images) -> Iterator[np.ndarray]:
        return map(np.array, images.batches(self.fit_in, self.white, BATCH_IMAGES))

    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        """Images from files, as bytes or as base64 text. With `latent`, the inputs are lists of numbers."""
        if latent:
            return self._latent(inputs)
        rows = self._room_for(len(inputs))
        for index, image in enumerate(decode_files(inputs, rows_before)):
            rows[index] = self.fit_in(image)
        return rows

    def from_array(self, array: np.ndarray) -> np.ndarray:
        check_stack(array)
        rows = self._room_for(len(array))
        for index in range(len(array)):
            rows[index] = self.fit_in(Images(array).read(index, self.white))
        return rows

    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        return self._latent(data) if latent else super().from_python(data)

    def _room_for(self, count: int) -> np.ndarray:
        if count > (most := MAX_BYTES_AT_ONCE // (3 * math.prod(self.size))):
            raise InputError(f"the request has {count} images, more than this model's limit of {most}")
        return np.empty((count, *self.size, 3), dtype=np.uint8)

    def _latent(self, rows: Any) -> np.ndarray:
        latent = []
        for index, row in enumerate(rows):
            cells = row.tolist() if isinstance(row, np.ndarray) else row
            if not (
                type(cells) is list
                and len(cells) == self.width
                and all(type(cell) in (float, int) and -1e30 < cell < 1e30 for cell in cells)
            ):
                raise InputError(f"row {index + 1} is not a latent, which is {self.width} finite numbers")
            latent.append(np.array(cells, dtype=np.float64))
        return np.array(latent).reshape(-1, self.width)

    def to_python(self, rows: np.ndarray, latent: bool = False) -> np.ndarray:
        return np.ascontiguousarray(rows[..., 0]) if self.grey and not latent else rows

    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        """At the model's size, since a photograph would fill a log."""
        if isinstance(source, list):
            return list(self.to_json(self.from_json([source[index] for index in indices])))
        return list(self.to_json(self.from_array(source[indices])))

    def facts(self, manifest: Manifest) -> dict[str, str]:
        facts = {
            "images": "{1} x {0}, ".format(*self.size) + ("grey" if self.grey else "colour"),
            "backbone": "{name} at {side} x {side}, {features} features".format_map(manifest["backbone"]),
        }
        if bits := manifest["density"].get("bits_per_dimension"):
            facts["bits per dimension"] = f"{bits:.3f} on validation images"
        return facts


SCHEMA = ImageSchema


def decode_files(inputs: list[Any], rows_before: int) -> Iterator[np.ndarray]:
    """A request's files, as bytes or as base64 text, one at a time."""
    total = 0
    for at, file in enumerate(inputs, rows_before):
        is_bytes = isinstance(file, bytes)
        with naming(f"image {at + 1}" + (" in the body" if is_bytes else f" (inputs[{at}])")):
            image = pixels.decode(file if is_bytes else _from_base64(file))
            total += image.shape[0] * image.shape[1]
            if total > MAX_PIXELS_AT_ONCE:
                raise InputError(f"it takes the request past the limit of {MAX_PIXELS_AT_ONCE:,} pixels")
        yield image


def _from_base64(text: object) -> bytes:
    if not isinstance(text, str):
        raise InputError("it must be a PNG or JPEG file as base64 text")
    if prefix := _DATA_URI.match(text):
        text = text[prefix.end() :]
    elif "://" in text[:20]:
        raise InputError("URLs are never fetched; send the file itself as base64")
    try:
        return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        raise InputError("it is not valid base64") from None
