"""A frozen transformer and its pooling, which turn a row of tokens into an embedding."""

from collections.abc import Callable
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from flowgauge.models.text.tokenizer import PADDING


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


# Under the names of sentence-transformers. `mask` is [texts, tokens, 1], and 1 for the tokens that count.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: _weighted_mean(states, mask * (mask.cumsum(1) == 1)),
    "max": lambda states, mask: (states * mask + (mask - 1) * 1e4).amax(1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda states, mask: _weighted_mean(states, mask) * mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _weighted_mean(states, mask * torch.ones_like(mask).cumsum(1)),
    "lasttoken": lambda states, mask: _weighted_mean(states, mask * (mask.cumsum(1) == mask.sum(1, True))),
}


class Layout(TypedDict):
    """All that is needed, beside the weights, to build an encoder."""

    network: dict[str, Any]  # the configuration that transformers reads
    pooling: list[str]
    unpooled_tokens: int  # how many of the first tokens, those of a prompt, the pooling passes over
    head: list[dict[str, Any]]  # the steps after the pooling


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


class SentenceEncoder(nn.Module):
    def __init__(self, network: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.network = network
        self.pooling, self.unpooled_tokens = layout["pooling"], layout["unpooled_tokens"]
        self.head = nn.Sequential(*map(_step, layout["head"]))
        self.requires_grad_(False).eval()

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        tokens = tokens.long()
        tokens = tokens.index_select(1, (tokens.amax(0) != PADDING).nonzero()[:, 0])  # up to the longest text
        present = (tokens != PADDING).long()
        states = self.network(input_ids=tokens * present, attention_mask=present)[0]
        mask = (present * (present.cumsum(1) > self.unpooled_tokens)).float()[:, :, None]
        return (self.head(torch.cat([POOLINGS[name](states, mask) for name in self.pooling], 1)),)


def _step(entry: dict[str, Any]) -> nn.Module:
    if entry["type"] == "Normalize":
        return Normalize()
    linear = nn.utils.skip_init(nn.Linear, entry["in_features"], entry["out_features"], entry["bias"])
    return nn.Sequential(linear, getattr(nn, entry["activation"])())
