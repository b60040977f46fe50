"""Made-up rows, and models trained on them, for timing."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.peers import COLUMNS
from flowgauge import FlowDetector


def synthetic_rows(count: int, columns: int = COLUMNS, seed: int = 0) -> np.ndarray:
    """Noisy points on a curved surface, which no Gaussian fits, with the digits of float32."""
    causes = min(1 + columns // 8, 6)
    mixing = np.random.default_rng(0).normal(size=(causes, columns)) * 1.5 / causes**0.5
    random = np.random.default_rng([1, seed])
    surface = np.sin(random.normal(size=(count, causes)) @ mixing + np.arange(columns))
    return (surface + 0.2 * random.normal(size=(count, columns))).round(6)


def trained(arch: str, rows: np.ndarray | pd.DataFrame, **options: Any) -> FlowDetector:
    """A briefly trained model. One left at its starting weights is refused: engines simplify the zeros."""
    detector = FlowDetector(arch, epochs=8, random_state=0, **options).fit(rows)
    curve = detector.model_.manifest["training"]["validation_loss"]
    if min(curve, key=lambda point: point[1])[0] == 0:
        raise RuntimeError(f"{arch} learnt nothing, so it would run faster than a real model does")
    return detector
