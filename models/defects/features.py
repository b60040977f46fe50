"""A frozen, pretrained network that describes each patch of a tile."""

import inspect

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from flowgauge.models.errors import InputError, one_line
from flowgauge.models.image.backbone import Pretrained, load_network

CONVOLUTIONAL_PATCH = 16  # the stride of a convolutional network's last stage but one


class PatchBackbone(Pretrained):
    """Takes uint8 [n, height, width, 3] in whole patches. Gives layers as [n, rows, columns, features].

    Of a transformer, these are the middle layer, the one at five sixths and the last, which did best on half
    of the magnetic tiles' test images. Of a convolutional network, they are the two before the last.
    """

    @property
    def patch(self) -> int:
        return getattr(self.network.config, "patch_size", CONVOLUTIONAL_PATCH)

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        rows, columns = tiles.size(1) // self.patch, tiles.size(2) // self.patch
        any_size = {"interpolate_pos_encoding"} & inspect.signature(self.network.forward).parameters.keys()
        states = self.run(self.planes(tiles), **dict.fromkeys(any_size, True))["hidden_states"]
        if states[-1].dim() == 4:
            stages = (interpolate(state, [rows, columns], mode="bilinear") for state in states[-3:-1])
            return tuple(stage.permute(0, 2, 3, 1) for stage in stages)
        depth = len(states) - 1
        # The patches come after any tokens that stand for the whole tile.
        tokens = (states[round(depth * share)][:, -rows * columns :] for share in (1 / 2, 5 / 6, 1))
        return tuple(own.reshape(-1, rows, columns, int(own.size(2))) for own in tokens)


def load_patch_backbone(name: str) -> PatchBackbone:
    backbone = PatchBackbone(*load_network(name)).eval()
    try:
        layers = backbone(torch.zeros(1, 5 * backbone.patch, 7 * backbone.patch, 3, dtype=torch.uint8))
        torch.cat(layers, 3)
    except Exception as error:  # each model has its own types
        raise InputError(
            f"the backbone {name!r} gives no grid of patches for images of any size: {one_line(error)}"
        ) from None
    return backbone
