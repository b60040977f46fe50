"""Where an image is unusual, in its own pixels: a heat map, boxes, and pictures of both."""

import base64
import io
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from flowgauge.models.image.extra import require

THRESHOLD_LEVEL = 128  # of the 256 in a heat map's PNG
# At some levels, the red, green, blue and opacity. Heat shows from a little below the threshold.
COLOURS = {
    112: (255, 220, 0, 0),
    THRESHOLD_LEVEL: (255, 200, 0, 90),
    160: (255, 90, 0, 130),
    224: (220, 0, 30, 150),
}
BOX_COLOUR = (255, 0, 60)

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
        palette = [np.interp(range(256), list(COLOURS), own) for own in zip(*COLOURS.values(), strict=True)]
        picture.putpalette(np.transpose(palette).astype(np.uint8).tobytes(), "RGBA")
        return picture


def as_columns(maps: list[DefectMap]) -> dict[str, np.ndarray]:
    """For a DataFrame, with one array and one list in each row."""
    return {
        "heat_map": np.fromiter((own.heat_map() for own in maps), object, len(maps)),
        "boxes": np.fromiter((own.boxes for own in maps), object, len(maps)),
    }


def _boxes(finding: Finding, threshold: float) -> list[Box]:
    """One for each region whose heat passes the threshold, the hottest first.

    Heat spreads past a defect, so a box holds only those of its region's patches that stand out themselves.
    """
    from scipy import ndimage  # slow to import

    regions, _ = ndimage.label(finding.heat.astype(np.float64) > threshold, np.ones((3, 3)))
    patch = np.divide(finding.size, finding.heat.shape)
    boxes = []
    for number, span in enumerate(ndimage.find_objects(regions), 1):
        inside = regions[span] == number
        distances = np.where(inside, finding.distances[span], -np.inf)
        peak = float(distances.max())
        cells = np.argwhere(distances >= min(peak, (3 * threshold + peak) / 4)) + [own.start for own in span]
        top, left = np.floor(cells.min(0) * patch).astype(int).tolist()
        bottom, right = np.minimum(np.ceil((cells.max(0) + 1) * patch), finding.size).astype(int).tolist()
        score = float(finding.heat[span][inside].max())
        boxes.append({"x": left, "y": top, "width": right - left, "height": bottom - top, "score": score})
    return sorted(boxes, key=lambda box: -box["score"])
