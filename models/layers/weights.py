"""Starting weights that repeat under a seed and leave torch's global generator alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_generator: ContextVar[torch.Generator | None] = ContextVar("weights_generator", default=None)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw the weights of every layer built in this block, in this thread, from `seed`."""
    token = _generator.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _generator.reset(token)


def uniform(*shape: int, bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=_generator.get()))


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def derived(values: Tensor) -> Tensor:
    """A buffer that a module works out when it is built, and which therefore is not saved."""
    return nn.Buffer(values, persistent=False)


class Dense(nn.Module):
    """`nn.Linear`, with its weights drawn as `seeded` says."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = max(inputs, 1) ** -0.5
        self.weight = uniform(outputs, inputs, bound=bound)
        self.bias = uniform(outputs, bound=bound)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


def linear_transposed(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear` from [inputs, rows] to [outputs, rows]."""
    # Not addmm: TorchScript's optimiser infers the wrong shape for it in a frozen module.
    return weight @ x + bias[:, None]


def with_context(x: Tensor, context: Tensor | None) -> Tensor:
    return x if context is None else torch.cat([context, x], 1)


def under(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The saved weights of one part of a module, by their names within that part."""
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
