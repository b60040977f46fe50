"""Defects in the offline jobs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.defects.schema import DefectsSchema
from flowgauge.models.image.schema import ImageSchema
from flowgauge.models.image.sources import Images, open_images
from flowgauge.models.model import Model
from flowgauge.training.defects.train import train_defects
from flowgauge.training.image.pipeline import PIPELINE as IMAGES
from flowgauge.training.image.pipeline import named_batches
from flowgauge.training.image.train import survey
from flowgauge.training.near_copies import find_clumps, split_clumps
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.split import Split

THUMBNAIL = (32, 32)


class DefectsPipeline(Pipeline[Images, DefectsSchema]):
    identifiers = IMAGES.identifiers
    label_hint = IMAGES.label_hint

    def recognises(self, data: Any, options: Options) -> bool:
        return False  # nothing in a folder of images says what to look for

    def open(self, data: Any, options: Options) -> Images:
        return IMAGES.open(data, options)

    def split(self, examples: Images, options: Options) -> Split:
        """Near copies stay together, going by thumbnails."""
        thumbnails = np.concatenate([*ImageSchema(THUMBNAIL, white=survey(examples)[1]).batches(examples)])
        if (clumps := find_clumps(thumbnails.reshape(len(examples), -1))) is None:
            return super().split(examples, options)
        return split_clumps(clumps, options.false_alarm_rate, options.seed, "images")

    def train(self, examples: Images, split: Split, options: Options) -> Model:
        return train_defects(examples, split, options)

    def read_batches(self, schema: DefectsSchema, data: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        return named_batches(open_images(data), schema.batches)

    def report_values(self, model: Model) -> dict[str, Any]:
        return {}


PIPELINE = DefectsPipeline()
