"""Images in training."""

from typing import Any

from flowgauge.models.errors import InputError
from flowgauge.models.image.sources import Images, holds_images, open_images
from flowgauge.models.model import Model
from flowgauge.training.data import TrainingData
from flowgauge.training.image.train import train_images
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.report.marginals import draw_samples

SAMPLES_IN_REPORT = 16


def open_training_images(data: TrainingData, options: Options) -> Images:
    if options.ignore or options.context or options.types:
        raise InputError("images have no columns to ignore, to give a type or to use as context")
    if options.group or options.segment or options.label or options.contamination:
        raise InputError("--group, --segment, --label and --contamination are for tables, not images")
    return open_images(data.given)


def report_values(model: Model) -> dict[str, Any]:
    if not model.can_sample:
        return {}
    samples = draw_samples(model, SAMPLES_IN_REPORT)
    return {"own_section": "image.html", "images": model.schema.to_json(samples)}


PIPELINE = Pipeline(
    recognises=lambda data, options: holds_images(data.given),
    open=open_training_images,
    train=train_images,
    report_values=report_values,
)
