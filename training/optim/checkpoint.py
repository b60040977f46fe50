"""Checkpoints, so that the same command carries on after being killed."""

import hashlib
import time
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

INTERVAL_SECONDS = 10.0


class Checkpoint:
    """A file named after the data and the settings, which no other job can mistake for its own."""

    def __init__(self, folder: Path, settings: str, data: list[Tensor]) -> None:
        digest = hashlib.sha256(settings.encode())
        for tensor in data:
            digest.update(tensor.detach().cpu().contiguous().view(torch.uint8).numpy().data)
        self.path = folder / f"{digest.hexdigest()[:32]}.safetensors"
        self._saved_at = time.monotonic()

    def restore(self, state: dict[str, Tensor]) -> None:
        try:
            saved = load_file(self.path)
        except (OSError, SafetensorError):
            return
        for name, tensor in state.items():
            tensor.copy_(saved[name])

    def save_if_due(self, state: dict[str, Tensor]) -> None:
        if time.monotonic() - self._saved_at < INTERVAL_SECONDS:
            return
        partial = self.path.with_suffix(".partial")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            save_file(state, partial)
            partial.replace(self.path)
        except (OSError, SafetensorError):
            partial.unlink(missing_ok=True)  # training can go on without; saving the model names the cause
        self._saved_at = time.monotonic()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
