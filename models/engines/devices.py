"""Which device to run on."""

import re

import torch

from flowgauge.models.errors import InputError


def choose_device(name: str) -> torch.device:
    """`auto:N` is `auto` with the choice of GPU made."""
    if re.fullmatch(r"auto(:\d+)?", str(name)):
        name = name.replace("auto", "cuda") if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"the device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {name!r} was asked for, but torch sees {torch.cuda.device_count()} CUDA GPUs"
        )
    return device


def use_exact_convolutions(device: torch.device) -> None:
    """cuDNN's default of 10-bit convolutions would not match the CPU's. The switch is process-wide."""
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False
