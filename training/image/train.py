"""From normal images to a calibrated model: the table pipeline behind a backbone, and Glow if asked for."""

from dataclasses import replace

import numpy as np
import torch

from flowgauge.models.engines.devices import use_exact_convolutions
from flowgauge.models.families.base import Architecture
from flowgauge.models.image import pixels
from flowgauge.models.image.backbone import DEFAULT_BACKBONE, load_backbone
from flowgauge.models.image.glow import ImageGlow, bits_per_dimension, count_levels
from flowgauge.models.image.module import GlowModule, ImageModule
from flowgauge.models.image.schema import ImageSchema
from flowgauge.models.image.sources import Images
from flowgauge.models.layers.weights import seeded
from flowgauge.models.manifest import DensityEntry, TrainingEntry, holds_training_rows
from flowgauge.models.model import Model
from flowgauge.training.encoded import progress_bar, train_on_embeddings
from flowgauge.training.image.embedding import fit_embedder
from flowgauge.training.image.glow import DEFAULT_HIDDEN, DEFAULT_STEPS, fit_glow, plan_glow
from flowgauge.training.near_copies import find_clumps, split_clumps
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.provenance import remember
from flowgauge.training.record import Curve, density_entry
from flowgauge.training.split import Split, validation_size

MAX_GLOW_SIDE = 64
IMAGES_TO_JUDGE = 63  # with 15, the usual side of the magnetic tiles came out a fifth too long


def train_images(images: Images, split: Split, options: Options) -> Model:
    device = distributed.training_device(options.device)
    use_exact_convolutions(device)
    name = str(options.backbone or DEFAULT_BACKBONE)
    backbone = load_backbone(name, options.image_size)
    schema, rows = _read(images, backbone.side, options)
    if (clumps := find_clumps(rows.reshape(len(rows), -1))) is not None:
        split = split_clumps(clumps, options.false_alarm_rate, options.seed, "images")

    with_glow = options.arch == "glow"
    embedder, embeddings = fit_embedder(backbone, rows, split.fitting, device, options.progress)
    detector, manifest = train_on_embeddings(
        embeddings,
        schema,
        {"name": name, "side": backbone.side, "is_bgr": backbone.is_bgr},
        split,
        replace(options, arch="auto", layers=None, hidden=None) if with_glow else options,
    )
    training = manifest["training"]
    training["parameters"] = options.to_manifest()
    training["fitted_rows"] = remember(rows, split.fitting) if holds_training_rows(manifest) else None
    name_files(training, images)
    if with_glow:
        glow, manifest["density"], training["validation_loss"] = _fit_pixels(schema, rows, device, options)
        module: ImageModule = GlowModule(schema.size, embedder, detector, glow)
    else:
        module = ImageModule(schema.size, embedder, detector)
    return Model(module, manifest, device=str(device))


def name_files(training: TrainingEntry, images: Images) -> None:
    if images.files is not None:
        for entry in training["summary"]["unusual"]:
            entry["file"] = images.files[entry["row"] - 1]


def find_white(images: Images) -> float:
    """The top of the range in their arrays of floats."""
    floats = (item for item in images.items if isinstance(item, np.ndarray) and item.dtype.kind == "f")
    return 255.0 if any((item > 1.5).any() for item in floats) else 1.0


def sample_sizes(images: Images, white: float) -> np.ndarray:
    """The height and width of some of the images."""
    probes = np.unique(np.linspace(0, len(images) - 1, IMAGES_TO_JUDGE).astype(int))
    return np.array([images.read(index, white).shape[:2] for index in probes])


def _read(images: Images, side: int, options: Options) -> tuple[ImageSchema, np.ndarray]:
    """All images at their usual size, or at the largest that the model has a use for."""
    white = find_white(images)
    size = np.median(sample_sizes(images, white), axis=0)
    if options.arch == "glow":
        shrink = min(1.0, min(side, options.image_size or MAX_GLOW_SIDE) / size.max())
        size = 4 * np.ceil(np.round(size * shrink) / 4).clip(min=1)  # it is halved at each level
    else:
        size = size.clip(max=side)
    schema = ImageSchema((int(size[0]), int(size[1])), white=white)
    rows, done, grey = np.empty((len(images), *schema.size, 3), dtype=np.uint8), 0, True
    with progress_bar("reading", len(images), "image", options.progress) as bar:
        for batch in schema.batches(images):
            rows[done : done + len(batch)] = batch
            done, grey = done + len(batch), grey and pixels.is_grey(batch)
            bar.update(len(batch))
    return replace(schema, grey=grey), rows


def _fit_pixels(
    schema: ImageSchema, rows: np.ndarray, device: torch.device, options: Options
) -> tuple[ImageGlow, DensityEntry, Curve]:
    """The flow, its entry in the manifest, and its loss curve. It never scores, so no row is held out."""
    steps, hidden = int(options.layers or DEFAULT_STEPS), int(options.hidden or DEFAULT_HIDDEN)
    with seeded(options.seed):
        glow = ImageGlow(schema.shape, steps, hidden).to(device)
    order = np.random.default_rng(options.seed).permutation(len(rows))
    flat = torch.from_numpy(rows[order, :, :, : schema.shape[2]]).flatten(1).to(device)
    validation, training = flat.tensor_split([min(validation_size(len(rows)), 512)])
    plan = plan_glow(glow, len(training), options.epochs)
    curve = fit_glow(glow, training, validation, plan, options.seed, options.progress, options.checkpoints)
    bits = bits_per_dimension(-min(loss for _, loss in curve), 1)
    facts = {"levels": count_levels(*schema.size), "bits_per_dimension": bits}
    of, noise = "of the pixels, with fixed dequantisation", (glow.width, glow.width)
    return glow, density_entry(Architecture("glow", steps, hidden), glow.flow, facts, of, noise), curve
