"""A frozen, pretrained network that turns an image into an embedding."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowgauge.models.errors import InputError, one_line
from flowgauge.models.extras import BackboneFiles, check_weights, loading
from flowgauge.models.image.stretching import StretchByProducts

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_SIDE = 112  # half the usual side, for a quarter of the arithmetic
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Pretrained(nn.Module):
    """A frozen network, and how its image processor prepares pixels. With `is_bgr`, blue comes first."""

    def __init__(self, network: Any, mean: Any, deviation: Any, is_bgr: bool) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        self.is_bgr = is_bgr
        self.mean = nn.Buffer(255 * torch.tensor(mean).reshape(-1, 1, 1).float())
        self.deviation = nn.Buffer(255 * torch.tensor(deviation).reshape(-1, 1, 1).float())

    def __getstate__(self) -> dict[str, Any]:
        """Asked for its middle layer, a network gains hooks that pickle refuses: pass on a copy without."""
        weights = {id(tensor): tensor for tensor in self.network.state_dict(keep_vars=True).values()}
        network = copy.deepcopy(self.network, weights)
        for part in network.modules():
            part._forward_hooks.clear()
            vars(part).pop("_output_capturing_hooks_installed", None)
        return super().__getstate__() | {"_modules": {"network": network}}

    def planes(self, images: Tensor) -> Tensor:
        """uint8 [n, height, width, 3] as the network takes it."""
        planes = (images.permute(0, 3, 1, 2).float() - self.mean) / self.deviation
        return planes.flip(1) if self.is_bgr else planes

    def run(self, planes: Tensor, **options: bool) -> Any:
        """The network's output, with the states of all its layers."""
        with StretchByProducts():
            return self.network(pixel_values=planes, output_hidden_states=True, **options)


class Backbone(Pretrained):
    """Takes uint8 [n, height, width, 3], stretches it to `side` pixels square, and gives a few vectors each.

    The last layer tells what an image shows, and the middle one how it looks, which the last overlooks.
    """

    def __init__(self, network: nn.Module, mean: Any, deviation: Any, is_bgr: bool, side: int) -> None:
        super().__init__(network, mean, deviation, is_bgr)
        self.side = side
        names = [name.rpartition(".")[2] for name, _ in network.named_parameters()]
        self.has_class_token = "cls_token" in names or "class_embedding" in names

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        planes = nn.functional.interpolate(self.planes(images), [self.side, self.side], mode="bilinear")
        output = self.run(planes)
        middle, last = output["hidden_states"][len(output["hidden_states"]) // 2], output.get("pooler_output")
        parts = [
            *self.pool(middle),
            self.pool(output["last_hidden_state"])[0] if last is None else last.flatten(1),
        ]
        return tuple(part / (part.square().mean(1, keepdim=True) + 1e-12).sqrt() for part in parts)

    def pool(self, states: Tensor) -> list[Tensor]:
        if states.dim() == 4:
            return [states.mean([2, 3])]
        return [states[:, 0], states[:, 1:].mean(1)] if self.has_class_token else [states.mean(1)]


class Embedder(nn.Module):
    """The backbone's vectors, centred and projected to one embedding."""

    def __init__(self, backbone: Backbone, centre: Tensor, projection: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.centre, self.projection = nn.Buffer(centre), nn.Buffer(projection)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.project(torch.cat(self.backbone(images), 1)),)

    def project(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.centre) @ self.projection).double()


def load_network(name: str) -> tuple[Any, np.ndarray, np.ndarray, bool]:
    """The arguments of `Pretrained`, by a Hugging Face name or from a folder. No code of its own runs."""
    with loading(name, "images") as transformers:
        network, report = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        files = BackboneFiles(name)
        # transformers 5 nests the image processor's settings in a processor's file, which comes first.
        settings = files.json("processor_config.json").get("image_processor")
        settings = settings or files.json("preprocessor_config.json")
        mean, deviation = _scaling(settings)
    check_weights(name, report)
    # Of an image and text model, the image half.
    network = getattr(network, "vision_model", network)
    if any(key.startswith("pooler.") for key in report["missing_keys"]):
        network.pooler = None  # a classifier's checkpoint has none, and it would be left random
    return network, mean, deviation, bool(settings.get("do_flip_channel_order", _is_mobile_vit(settings)))


def load_backbone(name: str, side: int | None = None) -> Backbone:
    network, mean, deviation, is_bgr = load_network(name)
    # Some networks take only the size that they were trained on.
    problem = ""
    for choice in [side] if side else [DEFAULT_SIDE, getattr(network.config, "image_size", DEFAULT_SIDE)]:
        backbone = Backbone(network, mean, deviation, is_bgr, choice).eval()
        try:
            backbone(torch.zeros(1, 8, 8, 3, dtype=torch.uint8))
        except Exception as error:
            problem = f"{choice} x {choice} pixels: {one_line(error)}"
        else:
            return backbone
    raise InputError(f"the backbone {name!r} cannot embed an image of {problem}")


def _is_mobile_vit(settings: dict[str, Any]) -> bool:
    kind = settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""
    return kind.startswith("MobileViT")


def _scaling(settings: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation, for pixels from 0 to 1, that do in one step what these settings ask for.

    The processor itself is not run, because many need torchvision.
    """
    mean, deviation = (
        np.array(usual if settings.get(key) is None else settings[key]) for key, usual in IMAGENET.items()
    )
    second_deviation = deviation if settings.get("include_top") else 1.0  # EfficientNet divides twice
    if not settings.get("do_normalize", True) or _is_mobile_vit(settings):  # which has no such step
        mean, deviation = np.zeros(3), np.ones(3)
    white = 255.0
    if settings.get("do_rescale", True):
        white *= settings.get("rescale_factor", 1 / 255)
        mean = mean + bool(settings.get("rescale_offset"))
    return mean / white, deviation * second_deviation / white
