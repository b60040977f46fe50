"""Put the training images through the backbone once, and fit the projection of its vectors."""

import numpy as np
import torch

from flowgauge.models.image.backbone import Backbone, Embedder
from flowgauge.models.image.schema import ImageSchema
from flowgauge.training.encoded import run_encoder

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
    gains = torch.cat([(1 / _spread(part[fitting])).expand(part.shape[1]) for part in parts])
    vectors, generator = torch.cat(parts, 1), torch.Generator().manual_seed(0)
    random = torch.randn(len(gains), min(len(gains), MAX_FEATURES), generator=generator)
    projection = gains[:, None] * torch.linalg.qr(random)[0] * (len(gains) / len(parts)) ** 0.5
    embedder = Embedder(backbone, vectors[fitting].mean(0), projection.contiguous())
    return embedder, embedder.project(vectors).numpy()


def _spread(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.var(0).sum().sqrt().clamp(min=LEAST_SPREAD * vectors.shape[1] ** 0.5)


def run_backbone(backbone: Backbone, rows: np.ndarray, device: torch.device, shown: bool) -> list[np.ndarray]:
    example = rows[:3] if len(rows) >= WORTH_CONVERTING else None
    return run_encoder(backbone, rows, ImageSchema, example, device, shown)
