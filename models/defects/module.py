"""The module exported for defects. Its methods take uint8 images of any size, as `conform` does."""

import torch
from torch import Tensor, nn

from flowgauge.models.defects.features import load_patch_backbone
from flowgauge.models.defects.heat import summarise
from flowgauge.models.defects.schema import DefectsSchema
from flowgauge.models.defects.tiling import Layout, cut, join, scale_images
from flowgauge.models.encoded import AroundEncoder
from flowgauge.models.families import family
from flowgauge.models.families.base import Architecture
from flowgauge.models.flow import Flow
from flowgauge.models.layers.weights import seeded
from flowgauge.models.manifest import Manifest


class PatchEmbedder(nn.Module):
    """The backbone's layers side by side, centred, and scaled so that each has its intended say."""

    def __init__(self, backbone: nn.Module, centre: Tensor, gains: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.centre, self.gains = nn.Buffer(centre), nn.Buffer(gains)

    def forward(self, tiles: Tensor) -> tuple[Tensor]:
        return (self.standardise(torch.cat(self.backbone(tiles), 3)),)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.gains


def nearest(patches: Tensor, prototypes: Tensor) -> Tensor:
    """For each row of `patches`, the number of its nearest prototype."""
    return torch.addmm(prototypes.square().sum(1), patches, prototypes.T, alpha=-2).argmin(1)


def distance_to_nearest(patches: Tensor, prototypes: Tensor) -> Tensor:
    # Measured afresh, because the expanded square that finds it cancels badly near 0.
    return (patches - prototypes[nearest(patches, prototypes)]).square().sum(1).sqrt()


class DefectsModule(AroundEncoder):
    """A patch's `log_prob` is the flow's density of its main components. Its distance is to `prototypes`."""

    layout: Layout

    def __init__(
        self, layout: Layout, embedder: nn.Module, prototypes: Tensor, components: Tensor, flow: Flow
    ) -> None:
        super().__init__()
        self.layout = layout
        self.embedder = embedder
        self.prototypes, self.components = nn.Buffer(prototypes), nn.Buffer(components)
        self.flow = flow

    def traced(self) -> tuple[str, Tensor]:
        return "embedder", torch.zeros(2, 3 * self.layout.patch, 4 * self.layout.patch, 3, dtype=torch.uint8)

    def patches(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's `log_prob` and distance, as [n, rows, columns]. The faster engines run only this."""
        features = self.embedder(tiles)[0]
        flat, shape = features.flatten(0, 2), [features.size(0), features.size(1), features.size(2)]
        log_probs = self.flow.log_prob(flat @ self.components, None, None)
        return log_probs.reshape(shape), distance_to_nearest(flat, self.prototypes).reshape(shape)

    def inspect(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`log_prob`, `score`, and the heat of each patch."""
        images = scale_images(images, self.layout)
        parts = [torch.stack(list(self.patches(tile)), 3) for tile in cut(images, self.layout)]
        both = join(parts, images.size(1), images.size(2), self.layout)
        return summarise(both[..., 0], both[..., 1])

    def evaluate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.inspect(images)[:2]


def rebuild(manifest: Manifest, weights: dict[str, Tensor]) -> DefectsModule:
    """The plain torch module of a saved version, to export again. It loads the backbone for its layout."""
    backbone = load_patch_backbone(manifest["backbone"]["name"])
    embedder = PatchEmbedder(backbone, weights["embedder.centre"], weights["embedder.gains"])
    architecture, components = Architecture(**manifest["density"]["architecture"]), weights["components"]
    with seeded(0):
        flow = family(architecture.name).build(architecture, components.size(1), 0)
    flow.restore(manifest["density"])
    layout = DefectsSchema.from_manifest(manifest["schema"]).layout
    module = DefectsModule(layout, embedder, weights["prototypes"], components, flow)
    module.load_state_dict(weights)
    return module.eval()
