"""Put the training images through the backbone once, and fit the projection of its vectors."""

import numpy as np
import torch
from tqdm import tqdm

from flowgauge.models.engines import onnx_runtime
from flowgauge.models.engines.choice import fastest_engine, torch_engine
from flowgauge.models.engines.devices import usable_cores
from flowgauge.models.image.backbone import Backbone, Embedder
from flowgauge.models.image.schema import ImageSchema
from flowgauge.training.optim.loop import hides_progress

MAX_FEATURES = 384  # chosen by AUROC on Fashion-MNIST against MNIST
LEAST_SPREAD = 0.01  # of a vector's size, so that copies of one image do not magnify rounding
WORTH_CONVERTING = 300  # images; with fewer, converting DINOv2-small to ONNX takes longer than it saves


def fit_embedder(
    backbone: Backbone, rows: np.ndarray, fitting: np.ndarray, device: torch.device, progress: bool
) -> tuple[Embedder, np.ndarray]:
    """The embedder, fitted to the rows numbered in `fitting`, and the embeddings of all rows.

    Each vector gets an equal say. The projection is random, which keeps distances in every direction;
    principal components would drop the very directions in which normal images never vary.
    """
    parts = [torch.from_numpy(part) for part in run_backbone(backbone, rows, device, progress)]
    spreads = [
        part[fitting].var(0).sum().sqrt().clamp(min=LEAST_SPREAD * part.shape[1] ** 0.5) for part in parts
    ]
    gains = torch.cat(
        [(1 / spread).expand(part.shape[1]) for part, spread in zip(parts, spreads, strict=True)]
    )
    vectors = torch.cat(parts, 1)
    random = torch.randn(
        len(gains), min(len(gains), MAX_FEATURES), generator=torch.Generator().manual_seed(0)
    )
    projection = gains[:, None] * torch.linalg.qr(random)[0] * (len(gains) / len(parts)) ** 0.5
    embedder = Embedder(backbone, vectors[fitting].mean(0), projection.contiguous())
    return embedder, embedder.project(vectors).numpy()


def run_backbone(
    backbone: Backbone, rows: np.ndarray, device: torch.device, progress: bool
) -> list[np.ndarray]:
    chunk, threads = ImageSchema.chunk_rows, usable_cores()
    if device.type == "cpu" and len(rows) >= WORTH_CONVERTING:
        graph = onnx_runtime.convert(backbone, "forward", rows[:3])
        engine = fastest_engine(backbone, "forward", rows[:3], graph, device, chunk, threads)
    else:
        engine = torch_engine(backbone.to(device), "forward", device, chunk)
    results, step = [], max(128, 4 * chunk * threads)
    with progress_bar("embedding", len(rows), progress) as bar:
        for start in range(0, len(rows), step):
            results.append(engine.run(rows[start : start + step]))
            bar.update(len(results[-1][0]))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def progress_bar(label: str, images: int, shown: bool) -> tqdm:
    return tqdm(desc=label, total=images, unit="image", leave=False, disable=hides_progress(shown))
