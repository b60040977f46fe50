"""Where an image is unusual, in its own pixels: a heat map, boxes, and pictures of both."""

import base64
import io
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from flowgauge.models.extras import require

THRESHOLD_LEVEL = 128  # of the 256 in a heat map's PNG
# Red, green, blue and opacity, at even steps up to an image's peak.
COLOURS = [(255, 220, 0, 0), (255, 200, 0, 70), (255, 110, 0, 110), (230, 0, 30, 130)]
FAINTEST_LEVEL, LEAST_PEAK_LEVEL = 112, 150  # so a normal image gets little colour, or none
BOX_COLOUR = (255, 0, 60)
TOUCHING = np.ones((3, 3), dtype=bool)

Box = dict[str, float]


class Finding(NamedTuple):
    """What a model saw in one image: two values for each patch, and the image's own height and width."""

    heat: np.ndarray
    distances: np.ndarray
    size: tuple[int, int]


@dataclass(frozen=True)
class DefectMap:
    """`grid` has each patch's heat, in the units of `score`. There are `boxes` if it passes `threshold`."""

    grid: np.ndarray
    height: int
    width: int
    threshold: float
    boxes: list[Box]

    @classmethod
    def of(cls, finding: Finding, threshold: float) -> Self:
        return cls(finding.heat, *finding.size, threshold, _boxes(finding, threshold))

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Self:
        grid = np.array(entry["grid"], dtype=np.float32)
        return cls(grid, entry["height"], entry["width"], entry["threshold"], entry["boxes"])

    def to_json(self) -> dict[str, Any]:
        self._picture().save(png := io.BytesIO(), "PNG", compress_level=3)
        return vars(self) | {
            "grid": self.grid.tolist(),
            "heat_map": base64.b64encode(png.getvalue()).decode(),
        }

    def heat_map(self) -> np.ndarray:
        """float32 [height, width]."""
        return np.array(self._enlarged(self.grid))

    def overlay(self, image: np.ndarray) -> Any:
        """The uint8 image [height, width, 3] under its heat and boxes, as a Pillow image."""
        picture, heat = require("PIL.Image").fromarray(image), self._picture().convert("RGBA")
        picture.paste(heat, mask=heat)
        pen, line = require("PIL.ImageDraw").Draw(picture), 1 + max(self.height, self.width) // 400
        for box in self.boxes:
            corners = box["x"], box["y"], box["x"] + box["width"] - 1, box["y"] + box["height"] - 1
            pen.rectangle(corners, outline=BOX_COLOUR, width=line)
        return picture

    def _enlarged(self, grid: np.ndarray) -> Any:
        pillow = require("PIL.Image")
        return pillow.fromarray(grid).resize((self.width, self.height), pillow.Resampling.BILINEAR)

    def _picture(self) -> Any:
        """Each pixel's level, with a palette that makes it an overlay."""
        levels = (self.grid * (THRESHOLD_LEVEL / self.threshold)).round().clip(0, 255)
        picture = self._enlarged(levels.astype(np.uint8))
        peak = max(levels.max(), LEAST_PEAK_LEVEL)
        # Heat spreads far from a glaring defect, so its colour starts higher.
        steps = np.linspace(FAINTEST_LEVEL + (peak - LEAST_PEAK_LEVEL) / 2, peak, len(COLOURS))
        palette = [np.interp(range(256), steps, own) for own in zip(*COLOURS, strict=True)]
        picture.putpalette(np.transpose(palette).astype(np.uint8).tobytes(), "RGBA")
        return picture


def as_columns(maps: list[DefectMap]) -> dict[str, np.ndarray]:
    """For a DataFrame, with one array and one list in each row."""
    return {
        "heat_map": np.fromiter((own.heat_map() for own in maps), object, len(maps)),
        "boxes": np.fromiter((own.boxes for own in maps), object, len(maps)),
    }


def _boxes(finding: Finding, threshold: float) -> list[Box]:
    """One for each group of patches that stand out where the heat passes the threshold, the hottest first."""
    is_hot = finding.heat.astype(np.float64) > threshold
    if not is_hot.any():
        return []
    from scipy import ndimage  # slow to import

    regions, count = ndimage.label(is_hot, TOUCHING)
    peaks = np.r_[0, ndimage.maximum(finding.distances, regions, np.arange(1, count + 1))][regions]
    stands_out = (regions > 0) & (finding.distances >= np.minimum(peaks, (3 * threshold + peaks) / 4))
    groups, _ = ndimage.label(ndimage.binary_dilation(stands_out, TOUCHING), TOUCHING)  # across small gaps
    patch, boxes = np.divide(finding.size, finding.heat.shape), []
    for number, span in enumerate(ndimage.find_objects(groups * stands_out), 1):
        top, left = np.floor([own.start for own in span] * patch).astype(int).tolist()
        ends = np.ceil([own.stop for own in span] * patch)
        bottom, right = np.minimum(ends, finding.size).astype(int).tolist()
        score = float(finding.heat[groups == number].max())
        boxes.append({"x": left, "y": top, "width": right - left, "height": bottom - top, "score": score})
    return sorted(boxes, key=lambda box: -box["score"])
