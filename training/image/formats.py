"""Images in files."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.image import pixels
from flowgauge.models.image.schema import ImageSchema, Pictures
from flowgauge.models.image.sources import SUFFIXES, open_images
from flowgauge.training.offline.formats import Batches, Formats


def read_batches(schema: Pictures, data: Path) -> Batches:
    """The frames hold the images' `file` and top `folder`, if they have any."""
    images = open_images(data)
    frame, start = pd.DataFrame(index=range(len(images))), 0
    if images.files is not None:
        frame = frame.assign(file=images.files, folder=[name.split("/")[0] for name in images.files])
    for rows in schema.batches(images):
        yield frame.iloc[start : (start := start + len(rows))], rows


def write_samples(schema: ImageSchema, out: Path, batches: Iterator[np.ndarray], count: int) -> None:
    """Numbered PNG files. None that is there already is replaced."""
    first = next(batches)  # a model that cannot sample says so before anything else
    if out.suffix.lower() in (".csv", *SUFFIXES) or (out.exists() and not out.is_dir()):
        raise InputError("sampled images are written as PNG files, so --out must name a folder")
    if taken := min(out.glob("sample-*.png"), default=None):
        raise InputError(f"{taken} is there already; choose another folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(chain(first, chain.from_iterable(batches)), 1):
            (out / f"sample-{number:0{len(str(count))}}.png").write_bytes(pixels.to_png(image))
    except OSError as error:
        raise InputError(f"could not write images to {out}: {error.strerror}") from None


FORMATS = Formats(
    read_batches=read_batches,
    write_samples=write_samples,
    identifiers=("file",),
    label_hint="images take their labels from folders named normal and anomaly; "
    "give the folder that holds those two, and --label folder",
)
