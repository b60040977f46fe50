"""A method compiled for one batch size by Inductor, which fuses its many small kernels into a few."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flowgauge.models.engines import torchscript


def fuse(run: Callable, rows: Tensor) -> Callable:
    """`run` for inputs in the shape of `rows`. Compiling takes seconds, and needs a C compiler."""
    from torch import _inductor  # slow to import

    with torchscript.running():
        fused: Any = _inductor.compile(as_graph(run, rows), [rows])
        fused(rows)  # which tunes its kernels
    return fused


def as_graph(run: Callable, rows: Tensor) -> torch.fx.GraphModule:
    """The operations that `run` does, since `torch.compile` cannot look into TorchScript."""
    from torch.fx.experimental.proxy_tensor import make_fx

    rewrites = {torch.ops.aten.bmm.default: _weighted_sum}
    return make_fx(lambda given: torchscript.as_list(run(given)), rewrites)(rows)


def _weighted_sum(weights: Tensor, vectors: Tensor) -> Tensor:
    """As a sum, the product fuses with what makes the vectors, which are then never stored."""
    return (weights.mT * vectors).sum(1, True) if weights.size(1) == 1 else NotImplemented
