"""Images in the offline jobs."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.image import pixels
from flowgauge.models.image.schema import ImageSchema
from flowgauge.models.image.sources import SUFFIXES, Images, holds_images, open_images
from flowgauge.models.model import Model
from flowgauge.training.image.train import train_images
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.report.marginals import draw_samples
from flowgauge.training.split import Split

SAMPLES_IN_REPORT = 16


class ImagePipeline(Pipeline[Images, ImageSchema]):
    identifiers = ("file",)
    label_hint = (
        "images take their labels from folders named normal and anomaly; "
        "give the folder that holds those two, and --label folder"
    )

    def recognises(self, data: Any, options: Options) -> bool:
        return holds_images(data)

    def open(self, data: Any, options: Options) -> Images:
        if options.ignore or options.context or options.types:
            raise InputError("images have no columns to ignore, to give a type or to use as context")
        if options.group or options.segment or options.label or options.contamination:
            raise InputError("--group, --segment, --label and --contamination are for tables, not images")
        return open_images(data)

    def train(self, examples: Images, split: Split, options: Options) -> Model:
        return train_images(examples, split, options)

    def read_batches(self, schema: ImageSchema, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        return named_batches(open_images(data), schema.batches)

    def write_samples(
        self, schema: ImageSchema, out: Path, batches: Iterator[np.ndarray], count: int
    ) -> None:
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

    def report_values(self, model: Model) -> dict[str, Any]:
        if not model.can_sample:
            return {}
        return {"images": model.schema.to_json(draw_samples(model, SAMPLES_IN_REPORT))}


PIPELINE = ImagePipeline()


def named_batches(
    images: Images, batches: Callable[[Images], Iterator[np.ndarray]]
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Each batch as a frame with its images' `file` and top `folder`, if they have any, and as rows."""
    frame, start = pd.DataFrame(index=range(len(images))), 0
    if images.files is not None:
        frame = frame.assign(file=images.files, folder=[name.split("/")[0] for name in images.files])
    for rows in batches(images):
        yield frame.iloc[start : (start := start + len(rows))], rows
