"""`flowgauge score --maps`: each image's heat map as STEM.npy, and its overlay as STEM.png."""

from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np

from flowgauge.models.calibration import Verdicts
from flowgauge.models.errors import InputError
from flowgauge.models.image.sources import Images, open_images
from flowgauge.models.judge import Judge


class MapFiles:
    """Stands in for `Model.judge` over the batches of `data`, in their order, and writes their maps."""

    def __init__(self, model: Judge, data: Path, folder: Path) -> None:
        self._model, self._folder, self._images = model.with_maps(), folder, open_images(data)
        self._stems, self._done = _stems(self._images), 0
        sources = {item.resolve() for item in self._images.items if isinstance(item, Path)} | {data.resolve()}
        targets = {(folder / f"{stem}{end}").resolve() for stem in self._stems for end in (".npy", ".png")}
        if folder.resolve().is_relative_to(data.resolve()) or sources & targets:
            raise InputError(f"--maps {folder} would write among the images; choose a folder of its own")

    def judge(self, rows: np.ndarray, rate: float | None = None) -> Verdicts:
        verdicts, maps = self._model.judge_with_maps(rows, rate)
        for number, found in enumerate(maps, self._done):
            path = self._folder / self._stems[number]
            overlay = found.overlay(self._images.read(number, self._model.schema.white))
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                np.save(f"{path}.npy", found.heat_map())
                overlay.save(f"{path}.png", compress_level=3)
            except OSError as error:
                raise InputError(f"could not write maps to {self._folder}: {error.strerror}") from None
        self._done += len(rows)
        return verdicts


def _stems(images: Images) -> list[str]:
    """Where names repeat, each file keeps its subfolders, and then its suffix. An array's count from 1."""
    if images.files is None:
        return [f"{number:0{len(str(len(images)))}}" for number in range(1, len(images) + 1)]
    paths = list(map(PurePosixPath, images.files))
    stems = [path.stem for path in paths]
    for longer in ([str(path.with_suffix("")) for path in paths], images.files):
        uses = Counter(stem.casefold() for stem in stems)
        stems = [own if uses[stem.casefold()] > 1 else stem for stem, own in zip(stems, longer, strict=True)]
    return stems
