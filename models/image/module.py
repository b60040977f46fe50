"""The modules exported for images. Their methods take uint8 images of any size, as `conform` does."""

from typing import Final

import torch
from torch import Tensor, nn

from flowgauge.models.encoded import EncodedModule, rebuild_detector
from flowgauge.models.image.backbone import Embedder, load_backbone
from flowgauge.models.image.glow import ImageGlow
from flowgauge.models.image.resizing import conform, to_grey
from flowgauge.models.image.schema import ImageSchema
from flowgauge.models.layers.weights import seeded
from flowgauge.models.manifest import Manifest
from flowgauge.models.migrations import upgrade_manifest, upgrade_weights
from flowgauge.models.table import module as table


class ImageModule(EncodedModule):
    """A table model of the backbone's embeddings."""

    def __init__(self, size: tuple[int, int], embedder: nn.Module, detector: table.TableModule) -> None:
        super().__init__(embedder, detector)
        self.size = list(size)

    def traced(self) -> tuple[str, Tensor]:
        return "embedder", torch.zeros(3, *self.size, 3, dtype=torch.uint8)

    def embed(self, images: Tensor) -> Tensor:
        return self.embedder(conform(images, self.size))[0]


class GlowModule(ImageModule):
    """`log_prob` and samples come from the pixels. The score must not: flows favour plain images."""

    grey: Final[bool]

    def __init__(
        self, size: tuple[int, int], embedder: nn.Module, detector: table.TableModule, glow: ImageGlow
    ) -> None:
        super().__init__(size, embedder, detector)
        self.glow = glow
        self.grey = glow.shape[2] == 1

    def to_pixels(self, images: Tensor) -> Tensor:
        images = conform(images, self.size)
        return (to_grey(images) if self.grey else images).flatten(1)

    def to_images(self, pixels: Tensor) -> Tensor:
        return conform(pixels.reshape(pixels.size(0), self.size[0], self.size[1], -1), self.size).contiguous()

    def evaluate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.log_prob(images), self.score(images)

    def log_prob(self, images: Tensor) -> Tensor:
        return self.glow(self.to_pixels(images)).double()

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Images, and the `log_prob` of the images as returned."""
        pixels = self.glow.sample(noise)
        return self.to_images(pixels), self.glow(pixels).double()

    def encode(self, images: Tensor) -> list[Tensor]:
        return [point.nan_to_num().double() for point in self.glow.encode(self.to_pixels(images))]

    def decode(self, latent: Tensor) -> list[Tensor]:
        points = self.glow.flow.path(latent.float(), None, None, True)
        path = [point.nan_to_num().double() for point in points[1:]]
        path.append(self.to_images(self.glow.to_pixels(points[-1])))
        return path


def rebuild(manifest: Manifest, weights: dict[str, Tensor]) -> ImageModule:
    """The plain torch module of a saved version, to export again. It loads the backbone for its layout."""
    manifest, weights = upgrade_manifest(manifest), upgrade_weights(weights)
    schema, density = ImageSchema.from_manifest(manifest["schema"]), manifest["density"]
    backbone = load_backbone(manifest["backbone"]["name"], manifest["backbone"]["side"])
    backbone.is_bgr = manifest["backbone"].get("is_bgr", False)  # as it was when the weights were fitted
    embedder = Embedder(backbone, weights["embedder.centre"], weights["embedder.projection"])
    detector = rebuild_detector(manifest, weights)
    module = ImageModule(schema.size, embedder, detector)
    if density["noise_width"]:
        architecture = density["architecture"]
        with seeded(0):
            glow = ImageGlow(schema.shape, architecture["layers"], architecture["hidden"])
        module = GlowModule(schema.size, embedder, detector, glow)
    module.load_state_dict(weights)
    return module.eval()
