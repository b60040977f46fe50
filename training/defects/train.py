"""From normal images to a model of their patches, calibrated on whole images."""

import math

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.defects.features import PatchBackbone, load_patch_backbone
from flowgauge.models.defects.heat import heat
from flowgauge.models.defects.model import DefectsModel
from flowgauge.models.defects.module import DefectsModule, PatchEmbedder, distance_to_nearest
from flowgauge.models.defects.schema import DefectsSchema
from flowgauge.models.defects.tiling import Layout
from flowgauge.models.engines.devices import use_exact_convolutions
from flowgauge.models.image.backbone import DEFAULT_BACKBONE
from flowgauge.models.image.sources import Images
from flowgauge.models.manifest import Manifest
from flowgauge.models.model import Model
from flowgauge.training.data import Selection
from flowgauge.training.defects.density import fit_flow, main_components
from flowgauge.training.defects.patches import Patches, describe_patches
from flowgauge.training.defects.prototypes import fit_prototypes
from flowgauge.training.encoded import progress_bar
from flowgauge.training.image.embedding import LEAST_SPREAD
from flowgauge.training.image.train import find_white, name_files, sample_sizes
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.provenance import remember_fingerprints
from flowgauge.training.record import calibrate
from flowgauge.training.split import Split

USUAL_SIDE = 280  # a usual image is scaled to the area of this square: 400 of DINOv2's patches
LEAST_SCALE, MOST_SCALE = 1 / 3, 4.0  # a line of 3 pixels survives the first; larger images are tiled
MAX_SCALED_PIXELS = 2**23  # the largest image that can be read fits at the least scale
TILE_PATCHES = 1200  # here DINOv2-small's attention costs half as much as the rest of it, and grows faster
MARGIN_PATCHES = 2
LAST_LAYER_SAY = 2  # of the squared distance, beside 1 for each other layer; chosen as the layers were


def train_defects(images: Images, split: Split, options: Options) -> Model:
    device = distributed.training_device(options.device)
    use_exact_convolutions(device)
    name = str(options.backbone or DEFAULT_BACKBONE)
    backbone = load_patch_backbone(name)
    schema = choose_schema(images, backbone.patch, options.image_size)
    with describe_patches(backbone, schema, images, split, device, options.seed, options.progress) as patches:
        embedder = _fit_embedder(backbone, patches.sample, device)
        sample = patches.sample.sub_(embedder.centre).mul_(embedder.gains)  # in place, for its size
        prototypes = fit_prototypes(sample)
        numbers, scores = _calibration_scores(embedder, prototypes, patches, split, options.progress)
    components = main_components(sample)
    flow, density, curve = fit_flow(sample @ components, patches.owners, device, options)

    examples = Selection(positions=np.arange(len(images)))
    calibration, training, _ = calibrate(examples, split, options, curve, scores, numbers)
    training["fitted_rows"] = remember_fingerprints(patches.prints[split.fitting])
    name_files(training, images)
    manifest: Manifest = {
        "schema": schema.to_manifest(),
        "backbone": {"name": name, "features": sample.size(1)},
        "density": density,
        "scorer": {"name": "nearest prototype"},
        "calibration": calibration.to_manifest(),
        "training": training,
    }
    module = DefectsModule(schema.layout, embedder, prototypes, components, flow)
    return DefectsModel(module, manifest, device=str(device))


def choose_schema(images: Images, patch: int, side: int | None) -> DefectsSchema:
    white = find_white(images)
    sizes = sample_sizes(images, white)
    height, width = sizes[np.argsort(sizes.prod(1))[len(sizes) // 2]].tolist()
    scale = (side or USUAL_SIDE) / math.sqrt(height * width)
    if side is None:
        scale = min(max(scale, LEAST_SCALE), MOST_SCALE)
    is_one_view = np.allclose(sizes[:, 0] / sizes[:, 1], height / width, rtol=0.01)
    view_height, view_width = (height, width) if is_one_view else (0, 0)
    layout = Layout(patch, scale, view_height, view_width, MAX_SCALED_PIXELS, TILE_PATCHES, MARGIN_PATCHES)
    return DefectsSchema(layout, (height, width), white)


def _fit_embedder(backbone: PatchBackbone, sample: Tensor, device: torch.device) -> PatchEmbedder:
    """Standardised, a patch lies at about 1 from the centre."""
    tile = torch.zeros(1, 2 * backbone.patch, 2 * backbone.patch, 3, dtype=torch.uint8, device=device)
    widths = [layer.size(3) for layer in backbone(tile)]
    says = torch.tensor([1.0] * (len(widths) - 1) + [LAST_LAYER_SAY])
    layers = sample.split(widths, 1)
    spreads = torch.stack([layer.var(0).sum().sqrt() for layer in layers])
    spreads = spreads.maximum(torch.stack([LEAST_SPREAD * layer[0].norm() + 1e-6 for layer in layers]))
    gains = ((says / says.sum()).sqrt() / spreads).repeat_interleave(torch.tensor(widths))
    return PatchEmbedder(backbone, sample.mean(0), gains)


def _calibration_scores(
    embedder: PatchEmbedder, prototypes: Tensor, patches: Patches, split: Split, progress: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The calibration images' numbers, and their scores from prototypes that saw no patch of theirs."""
    numbers, scores = np.concatenate([own.held_out for own in split.folds or [split]]), []
    with progress_bar("calibrating", len(numbers), "image", progress) as bar:
        for fold in split.folds or [split]:
            if split.folds:
                is_fitting = torch.from_numpy(np.isin(patches.owners, fold.fitting))
                prototypes = fit_prototypes(patches.sample[is_fitting])
            for number in fold.held_out.tolist():
                grid = embedder.standardise(patches.of_image(number))
                distances = distance_to_nearest(grid.flatten(0, 1), prototypes)
                scores.append(heat(distances.reshape(1, *grid.shape[:2])).max().item())
                bar.update()
    return numbers, np.array(scores)
