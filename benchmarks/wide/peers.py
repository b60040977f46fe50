"""What a user would put together for each kind. `python -m benchmarks.wide.peers PICKLE FILE` scores a file.

Each peer imports its own libraries, so that the script of one does not wait for those of the others.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


class TableKnn:
    name = "PyOD KNN"

    def __init__(self, table: pd.DataFrame) -> None:
        from pyod.models.knn import KNN
        from sklearn.compose import make_column_selector, make_column_transformer
        from sklearn.preprocessing import OneHotEncoder, StandardScaler

        self.encoder = make_column_transformer(
            (StandardScaler(), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
        self.knn = KNN().fit(self.encoder.fit_transform(self.features(table)))

    def features(self, table: pd.DataFrame) -> pd.DataFrame:
        return table

    def __call__(self, table: Any, history_rows: int = 0) -> np.ndarray:
        features = self.features(pd.DataFrame(table))[history_rows:]
        return self.knn.decision_function(self.encoder.transform(features))


class SeriesKnn(TableKnn):
    name = "PyOD KNN on rolling statistics"

    def features(self, table: pd.DataFrame) -> pd.DataFrame:
        windows = {size: table.select_dtypes("number").rolling(size, 1) for size in (8, 32, 128)}
        parts = [
            getattr(window, name)().add_suffix(f" {name} {size}")
            for size, window in windows.items()
            for name in ("mean", "std", "min", "max")
        ]
        return pd.concat(parts, axis=1).fillna(0)


class TextKnn:
    name = "sentence-transformers kNN"

    def __init__(self, texts: list[str]) -> None:
        from benchmarks.text_peer import Neighbours

        self.neighbours = Neighbours("sentence-transformers/all-MiniLM-L6-v2", texts)

    def __call__(self, texts: list[str]) -> np.ndarray:
        return self.neighbours.distances(texts).mean(1)


class ImageKnn:
    name = "DINOv2 kNN, at our 112 pixels"

    def __init__(self, files: list[Any]) -> None:
        from transformers import AutoModel

        self.backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        self.known = self.embed(files)

    def embed(self, files: list[Any]) -> Any:
        import torch
        from PIL import Image

        pixels = np.stack([Image.open(file).convert("RGB").resize((112, 112)) for file in files])
        with torch.no_grad():
            batches = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 58 - 2).split(16)
            return torch.cat([self.backbone(batch).pooler_output for batch in batches])

    def __call__(self, files: list[Any]) -> np.ndarray:
        return (self.embed(files)[:, None] - self.known).norm(dim=2).amin(1).numpy()


class Patches:
    name = "PatchCore"

    def __init__(self, files: list[Any]) -> None:
        from benchmarks.patchcore import PatchCore

        self.patchcore = PatchCore(len(files))

    def __call__(self, files: list[Any]) -> np.ndarray:
        return self.patchcore(files).amax((1, 2, 3)).numpy()


def read(path: Path) -> Any:
    if path.is_dir():
        return sorted(path.iterdir())
    return pd.read_csv(path) if path.suffix == ".csv" else path.read_text().splitlines()


if __name__ == "__main__":
    saved, data = map(Path, sys.argv[1:])
    np.savetxt(saved.with_suffix(".csv"), pickle.loads(saved.read_bytes())(read(data)))
