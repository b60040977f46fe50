"""Training under `torchrun`: every process runs the same job on its share of each batch."""

import atexit
import os

import torch
import torch.distributed as dist

from flowgauge.models.engines.devices import choose_device


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def training_device(name: str) -> torch.device:
    """The device of this process, which joins the others if there are any."""
    device = choose_device(name)
    if world_size() > 1:
        if device.type == "cuda":
            device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(dist.destroy_process_group)
    return device


def from_leader(*tensors: torch.Tensor) -> None:
    """Overwrite the tensors with those of rank 0, so that all processes decide alike."""
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)
