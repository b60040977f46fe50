"""Rewrites of a frozen TorchScript method that leave a GPU fewer kernels to run, and less memory to move.

Each replacement checks the shapes itself. A CUDA graph records only the kernels, so the check is free.
"""

import torch
from torch import Tensor, nn

from flowgauge.models.engines import torchscript


def with_fewer_kernels(module: nn.Module, method: str, device: torch.device) -> nn.Module:
    """A frozen copy of the module, in which `method` is rewritten."""
    frozen = torchscript.freeze_script(module, method, device)
    torchscript.replace(frozen, method, _relu_after_product, _relu_within_product)
    torchscript.replace(frozen, method, _split_of_join, _parts_of_join)
    torchscript.replace(frozen, method, _top, _top_one_by_one)
    return frozen


def _relu_after_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.relu(nn.functional.linear(x, weight, bias))


def _relu_within_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """cuBLAS applies it while writing the product."""
    if bias is not None and x.dim() == 2:
        return torch._addmm_activation(bias, x, weight.t())
    return torch.relu(nn.functional.linear(x, weight, bias))


def _split_of_join(first: Tensor, second: Tensor, joined: int, sizes: list[int], axis: int) -> list[Tensor]:
    return torch.split(torch.cat([first, second], joined), sizes, axis)  # type: ignore[return-value]


def _parts_of_join(first: Tensor, second: Tensor, joined: int, sizes: list[int], axis: int) -> list[Tensor]:
    """A coupling joins the halves that the next one parts."""
    if joined == axis and sizes == [first.size(axis), second.size(axis)] and first.dtype == second.dtype:
        return [first, second]
    return torch.split(torch.cat([first, second], joined), sizes, axis)  # type: ignore[return-value]


def _top(x: Tensor, count: int, axis: int, largest: bool, in_order: bool) -> tuple[Tensor, Tensor]:
    values, places = torch.topk(x, count, axis, largest, in_order)
    return values, places


def _top_one_by_one(x: Tensor, count: int, axis: int, largest: bool, in_order: bool) -> tuple[Tensor, Tensor]:
    """`topk` goes over float64 numbers once for each of their eight bytes. Here they must be above -inf."""
    if largest and count < 8 and x.dtype == torch.float64:
        rest, places = x.clone(), x.argmax(axis, True)
        for _ in range(count - 1):
            places = torch.cat([places, rest.scatter_(axis, places, float("-inf")).argmax(axis, True)], axis)
        values = x.gather(axis, places)
    else:
        values, places = torch.topk(x, count, axis, largest, in_order)
    return values, places
