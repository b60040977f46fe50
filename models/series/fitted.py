"""What the parts of a series model share."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


class Fitted(nn.Module):
    """A module that is fitted in closed form. All that it knows is in the buffers that it is made from."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        super().__init__()
        for name, value in state.items():
            if "." not in name:
                self.register_buffer(name, torch.as_tensor(value).contiguous())


def pooling(sizes: list[int], slots: int) -> torch.Tensor:
    """[slots, sizes]: multiplying by it sums the newest `size` slots, for each size."""
    return (torch.arange(slots)[:, None] < torch.tensor(sizes)).float()
