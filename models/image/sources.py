"""Users' images, from a folder, a file or memory, read a batch at a time."""

import base64
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.models.host import usable_cores
from flowgauge.models.image import pixels
from flowgauge.models.image.pixels import check_stack, naming

FORMATS = (*pixels.WEB_FORMATS, "BMP", "TIFF", "WEBP")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
WEB_SIGNATURES = (b"\x89PNG", b"\xff\xd8")  # how PNG and JPEG files start
MAX_READERS = 8  # each holds a whole photograph

logger = logging.getLogger("flowgauge")


@dataclass(frozen=True)
class Images:
    """`items` are paths, encoded files, Pillow images or arrays. `files` names those found in a folder."""

    items: Sequence[Any] | np.ndarray
    files: list[str] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def read(self, index: int, white: float) -> np.ndarray:
        item = self.items[index]
        if isinstance(item, str | os.PathLike):
            with naming(str(item)):
                return pixels.decode(Path(item), FORMATS)
        with naming(f"image {index + 1}"):
            if isinstance(item, bytes):
                return pixels.decode(item, FORMATS)
            if _is_pillow(item):
                return pixels.from_pillow(item)
            return pixels.from_array(np.asarray(item), white)

    def as_base64(self, index: int, white: float) -> str:
        """As the service takes it: a PNG or JPEG file as it is, and anything else as a PNG."""
        file = self.items[index]
        if isinstance(file, str | os.PathLike):
            with suppress(OSError):  # `read` names the cause
                file = Path(file).read_bytes()
        if not (isinstance(file, bytes) and file.startswith(WEB_SIGNATURES)):
            file = pixels.to_png(self.read(index, white))
        return base64.b64encode(file).decode()

    def batches(
        self, fit_in: Callable[[np.ndarray], np.ndarray], white: float, size: int
    ) -> Iterator[list[np.ndarray]]:
        """`size` images at a time, each shrunk by `fit_in` as soon as it is read."""
        with ThreadPoolExecutor(min(MAX_READERS, usable_cores())) as pool:
            for start in range(0, len(self), size):
                indices = range(start, min(start + size, len(self)))
                yield list(pool.map(lambda index: fit_in(self.read(index, white)), indices))


def holds_images(data: Any) -> bool:
    """Whether training data is images, as against a table."""
    if isinstance(data, Path):
        if data.suffix.lower() == ".npy":
            try:
                return _open_array(data).ndim > 2
            except InputError:
                return False
        if data.is_dir():  # a folder of Parquet parts is a table
            suffixes = {path.suffix.lower() for path in data.rglob("*")}
            return not suffixes.isdisjoint(SUFFIXES) or suffixes.isdisjoint((".parquet", ".pq"))
        return data.suffix.lower() in SUFFIXES
    if isinstance(data, list | tuple) and data:
        first = data[0]
        is_file = isinstance(first, str | os.PathLike) and Path(first).suffix.lower() in SUFFIXES
        return is_file or isinstance(first, bytes) or _is_pillow(first) or getattr(first, "ndim", 0) > 1
    return getattr(data, "ndim", 0) > 2


def open_images(data: Any) -> Images:
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_dir():
            files = _find_files(path)
            return Images([path / name for name in files], [_as_text(name) for name in files])
        if path.suffix.lower() != ".npy":
            return Images([path], [_as_text(path.name)])
        data = _open_array(path)
    if isinstance(data, bytes) or _is_pillow(data):
        data = [data]
    elif not isinstance(data, list | tuple):
        check_stack(data := np.asarray(data))
    if not len(data):
        raise InputError("there are no images")
    return Images(data)


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, but what is written out must be."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _is_pillow(item: Any) -> bool:
    return hasattr(item, "getexif")


def _open_array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as an array: {getattr(error, 'strerror', None) or error}"
        ) from None


def _find_files(folder: Path) -> list[str]:
    """The images in the folder and below it, in the order of their names. Hidden ones are passed over."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}")

    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(
            name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited
        )
        found += [Path(parent, name).relative_to(folder).as_posix() for name in names if name[0] != "."]
    images = sorted(name for name in found if name.lower().endswith(SUFFIXES))
    if not images:
        raise InputError(
            f"the folder {folder} holds no image ({' '.join(SUFFIXES)}); a table must be one file"
        )
    if others := sorted(set(found) - set(images)):
        logger.warning("Passed over %d files that are not images, such as %r.", len(others), others[0])
    return images
