"""Images converted from the user's forms to a model's rows, which keep their aspect ratios."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any

import numpy as np
import torch

from flowgauge.models.defects.heat import summarise
from flowgauge.models.defects.maps import Finding
from flowgauge.models.defects.tiling import Layout, cut, join, scale_images
from flowgauge.models.errors import InputError
from flowgauge.models.image import pixels
from flowgauge.models.image.resizing import conform
from flowgauge.models.image.schema import MAX_BYTES_AT_ONCE, Pictures, decode_files
from flowgauge.models.image.sources import Images
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import Reasons, Score

BATCH_IMAGES = 32
RunTiles = Callable[[np.ndarray], list[np.ndarray]]


class Scaled(np.ndarray):
    """uint8 [height, width, 3] at the model's scale. `original` is the height and width that it came in."""

    original: tuple[int, int]


@dataclass(frozen=True)
class DefectsSchema(Pictures):
    """The rows are an array of `Scaled` objects, since they differ in size.

    `size` is the training images' usual height and width.
    """

    layout: Layout
    size: tuple[int, int]
    white: float = 1.0

    kind = "defects"
    keeps_size = True
    chunk_rows = 1

    @property
    def width(self) -> int:  # type: ignore[override]
        return round(3 * self.size[0] * self.size[1] * self.layout.scale**2)

    def to_manifest(self) -> dict[str, Any]:
        return {"kind": self.kind, "layout": self.layout._asdict(), "size": self.size, "white": self.white}

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "DefectsSchema":
        return cls(Layout(**entry["layout"]), (entry["size"][0], entry["size"][1]), entry["white"])

    def example(self, count: int) -> np.ndarray:
        return _as_rows(map(self.fit_in, self.example_tiles(count)))

    def example_tiles(self, count: int, patches: tuple[int, int] = (4, 5)) -> np.ndarray:
        """Soft spots of colour, this many patches high and wide."""
        coarse = np.random.default_rng(0).integers(0, 256, (count, 3, 3, 3), dtype=np.uint8)
        size = [self.layout.patch * side for side in patches]
        return conform(torch.from_numpy(coarse), size).contiguous().numpy()

    def fit_in(self, image: np.ndarray) -> Scaled:
        """One image from `pixels`, at the model's scale."""
        scaled = scale_images(torch.from_numpy(image)[None], self.layout)[0].contiguous().numpy().view(Scaled)
        scaled.original = image.shape[0], image.shape[1]
        return scaled

    def batches(self, images: Images) -> Iterator[np.ndarray]:
        return map(_as_rows, images.batches(self.fit_in, self.white, BATCH_IMAGES))

    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        return self._within_limit(decode_files(inputs, rows_before))

    def from_array(self, array: np.ndarray) -> np.ndarray:
        pixels.check_stack(array)
        return self._within_limit(Images(array).read(index, self.white) for index in range(len(array)))

    def _within_limit(self, images: Iterable[np.ndarray]) -> np.ndarray:
        rows, total = [], 0
        for image in images:
            rows.append(self.fit_in(image))
            if (total := total + rows[-1].nbytes) > MAX_BYTES_AT_ONCE:
                raise InputError(
                    f"the request's images pass the limit of {MAX_BYTES_AT_ONCE // 3:,} pixels at the "
                    f"model's scale; send at most {len(rows) - 1} of them at once"
                )
        return _as_rows(rows)

    def to_python(self, rows: np.ndarray, latent: bool = False) -> list[np.ndarray]:
        return [np.asarray(image) for image in rows]

    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        """At their own size, since a smaller copy could lose the defect."""
        images = Images(source)
        return [
            source[at] if isinstance(source[at], str) else images.as_base64(at, self.white) for at in indices
        ]

    def over_tiles(
        self, run: RunTiles, rows: np.ndarray, threads: int, together: int = 1
    ) -> Iterator[torch.Tensor]:
        """What `run` gives for the images' patches, in stacks of [images, rows, columns, values].

        A GPU takes up to `together` images of one size at once. A CPU's threads take one each.
        """

        def run_one(tile: torch.Tensor) -> torch.Tensor:
            outputs = run(tile.contiguous().numpy())
            return torch.from_numpy(np.concatenate([own.reshape(*own.shape[:3], -1) for own in outputs], 3))

        stacks = [np.stack(part) for _, alike in groupby(rows, np.shape) for part in batched(alike, together)]
        tiles = [cut(torch.from_numpy(stack), self.layout) for stack in stacks]
        with ThreadPoolExecutor(threads, "flowgauge-tiles") as pool:
            results = pool.map(run_one, [tile for own in tiles for tile in own])
            for stack, own in zip(stacks, tiles, strict=True):
                yield join([next(results) for _ in own], stack.shape[1], stack.shape[2], self.layout)

    def inspect(
        self, run: RunTiles, rows: np.ndarray, threads: int, together: int = 1
    ) -> tuple[np.ndarray, np.ndarray, list[Finding]]:
        """Each image's `log_prob`, its `score` and where it is unusual, from what `run` gives for tiles."""
        log_probs, scores, heats, distances = [], [], [], []
        for both in self.over_tiles(run, rows, threads, together):
            log_prob, score, heat = summarise(both[..., 0], both[..., 1])
            log_probs += log_prob.tolist()
            scores += score.tolist()
            heats += list(heat.numpy())
            distances += list(both[..., 1].numpy())
        sizes = (image.original for image in rows)
        return np.array(log_probs), np.array(scores), list(map(Finding, heats, distances, sizes))

    def explain(self, scores_of: Score, rows: np.ndarray, top: int) -> list[Reasons]:
        raise InputError("an image has no columns to blame; ask for its maps, which show where it is unusual")

    def facts(self, manifest: Manifest) -> dict[str, str]:
        scale, patch = self.layout.scale, self.layout.patch
        return {
            "images": "usually {1} x {0}, ".format(*self.size)
            + f"seen at {scale:.0%} of their size; a patch is {patch / scale:.0f} of their pixels wide",
            "backbone": "{name}, {features} features for each patch".format_map(manifest["backbone"]),
        }


SCHEMA = DefectsSchema


def _as_rows(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.fromiter(images, object)
