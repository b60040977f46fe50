"""`flowgauge evaluate --masks`: how well the heat maps rank the pixels that people marked."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from flowgauge.models.defects.maps import DefectMap
from flowgauge.models.errors import InputError
from flowgauge.models.image.sources import open_images

# Pixels are counted by their heat, so that memory does not grow with the images.
BINS = 2**16


class MaskedPixels:
    """An anomaly's mask is named STEM or STEM_mask, anywhere in the folder. Normal images need none."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"--masks must name a folder, but {folder} is none")
        self._folder, self._masks = folder, open_images(folder)
        self._paths = list(map(PurePosixPath, self._masks.files or ()))
        self._numbers = defaultdict(list)
        for number, path in enumerate(self._paths):
            for stem in {path.stem, path.stem.removesuffix("_mask")}:
                self._numbers[stem].append(number)
        self._counts = np.zeros(2 * BINS, dtype=np.int64)  # of the normal pixels, then of the marked ones

    def add(self, frame: pd.DataFrame, labels: np.ndarray, maps: list[DefectMap]) -> None:
        for file, is_anomaly, found in zip(frame["file"], labels, maps, strict=True):
            heat = found.heat_map()
            bins = (heat / (heat + found.threshold) * (BINS - 1)).astype(np.int32)
            if is_anomaly:
                bins[self._read(file, found)] += BINS
            self._counts += np.bincount(bins.ravel(), minlength=2 * BINS)

    def figures(self) -> dict[str, float]:
        if not self._counts[BINS:].any():
            raise InputError(f"the masks in {self._folder} mark no pixel; a defect is white on black")
        marked, heat = np.divmod(np.flatnonzero(self._counts), BINS)
        weights = self._counts[self._counts > 0]
        return {
            "pixel_auroc": float(roc_auc_score(marked, heat, sample_weight=weights)),
            "pixel_auprc": float(average_precision_score(marked, heat, sample_weight=weights)),
        }

    def _read(self, file: str, found: DefectMap) -> np.ndarray:
        path = PurePosixPath(file)
        numbers = self._numbers[path.stem]
        if len(numbers) > 1:  # as in MVTec AD, whose names start again for each sort of defect
            numbers = [at for at in numbers if self._paths[at].parent.name == path.parent.name] or numbers
        if len(numbers) != 1:
            problem = "several masks" if numbers else "no mask"
            raise InputError(
                f"{self._folder} has {problem} for {file}, named {path.stem} or {path.stem}_mask"
            )
        mask = self._masks.read(numbers[0], 1.0).max(2)
        if mask.shape != (found.height, found.width):
            raise InputError(
                f"the mask {self._paths[numbers[0]]} has {mask.shape[1]} x {mask.shape[0]} pixels, "
                f"but {file} has {found.width} x {found.height}"
            )
        return mask > mask.max() // 2  # whether it is drawn with 1 or 255, and with a soft edge or not
