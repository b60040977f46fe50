"""Put the training images through the backbone once, and keep their patches' features."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.defects.features import PatchBackbone
from flowgauge.models.defects.schema import DefectsSchema
from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.errors import FlowgaugeError
from flowgauge.models.image.sources import Images
from flowgauge.training.encoded import progress_bar
from flowgauge.training.provenance import fingerprints
from flowgauge.training.split import Split

SAMPLE_PATCHES = 40_000  # about 40 for each prototype


@dataclass(frozen=True)
class Patches:
    """`sample` holds some patches of each fitting image, shuffled, and `owners` those images' numbers.

    All patches of the images that calibrate wait in a temporary file, since they could outgrow the memory.
    """

    sample: Tensor
    owners: np.ndarray
    prints: np.ndarray  # each image's fingerprint
    file: IO[bytes]
    offsets: dict[int, int]

    def of_image(self, number: int) -> Tensor:
        """[rows, columns, features]."""
        self.file.seek(self.offsets[number])
        return torch.from_numpy(np.load(self.file))


@contextmanager
def describe_patches(
    backbone: PatchBackbone,
    schema: DefectsSchema,
    images: Images,
    split: Split,
    device: torch.device,
    seed: int,
    progress: bool,
) -> Iterator[Patches]:
    run, random = torch_engine(backbone.to(device), "forward", device, 1).run, np.random.default_rng(seed)
    fitting, from_each = set(split.fitting.tolist()), math.ceil(SAMPLE_PATCHES / len(split.fitting))
    sample, owners, prints, offsets = [], [], [], {}
    with tempfile.TemporaryFile() as file:
        with progress_bar("describing patches", len(images), "image", progress) as bar:
            grids = (
                (fingerprint, grid[0].numpy())
                for rows in schema.batches(images)
                for fingerprint, grid in zip(fingerprints(rows), schema.over_tiles(run, rows, 1), strict=True)
            )
            for number, (fingerprint, grid) in enumerate(grids):
                prints.append(fingerprint)
                if split.folds or number not in fitting:
                    offsets[number] = file.tell()
                    _keep(grid, file)
                if number in fitting:
                    flat = grid.reshape(-1, grid.shape[2])
                    sample.append(flat[random.permutation(len(flat))[:from_each]])
                    owners += [number] * len(sample[-1])
                bar.update()
        order, patches = random.permutation(len(owners)), torch.from_numpy(np.concatenate(sample))
        del sample
        patches = patches[torch.from_numpy(order)]
        yield Patches(patches, np.array(owners)[order], np.array(prints), file, offsets)


def _keep(grid: np.ndarray, file: IO[bytes]) -> None:
    try:
        np.save(file, grid)
    except OSError as error:
        raise FlowgaugeError(
            f"could not keep the patches in {tempfile.gettempdir()}: {error.strerror or error}; "
            "TMPDIR names another folder"
        ) from None
