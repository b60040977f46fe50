"""Defects in training."""

from dataclasses import replace

import numpy as np

from flowgauge.models.image.schema import ImageSchema
from flowgauge.models.image.sources import Images
from flowgauge.training.defects.train import train_defects
from flowgauge.training.image.pipeline import PIPELINE as IMAGES
from flowgauge.training.image.train import find_white
from flowgauge.training.near_copies import find_clumps, split_clumps
from flowgauge.training.options import Options
from flowgauge.training.pipeline import split_at_random
from flowgauge.training.split import Split

THUMBNAIL = (32, 32)


def split(images: Images, options: Options) -> Split:
    """Near copies stay together, going by thumbnails."""
    thumbnails = np.concatenate([*ImageSchema(THUMBNAIL, white=find_white(images)).batches(images)])
    if (clumps := find_clumps(thumbnails.reshape(len(images), -1))) is None:
        return split_at_random(images, options)
    return split_clumps(clumps, options.false_alarm_rate, options.seed, "images")


PIPELINE = replace(
    IMAGES,
    recognises=lambda data, options: False,  # nothing in a folder of images says what to look for
    split=split,
    train=train_defects,
)
