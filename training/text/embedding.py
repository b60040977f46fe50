"""Put texts through the encoder, and fit the flow and the scorer to their embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.manifest import DensityEntry
from flowgauge.models.text.backbone import DEFAULT_BACKBONE, load_backbone
from flowgauge.models.text.module import EmbeddingDensity, feature_columns
from flowgauge.models.text.schema import TextSchema
from flowgauge.models.text.tokenizer import count_tokens
from flowgauge.training.encoded import run_encoder
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.record import Curve, density_entry
from flowgauge.training.split import validation_size
from flowgauge.training.table.architecture import choose_recipe
from flowgauge.training.table.density import fit_density

WORTH_CONVERTING = 4e11  # tokens times weights: with MiniLM, 18,000 tokens save what converting to ONNX takes


class Embedder:
    def __init__(self, options: Options) -> None:
        self.name, self.progress = str(options.backbone or DEFAULT_BACKBONE), options.progress
        self.tokenizer, self.encoder, self.layout = load_backbone(self.name)
        self.device = distributed.training_device(options.device)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        tokens, schema = self.tokenizer(texts), TextSchema(self.tokenizer)
        work = float(count_tokens(tokens).sum()) * sum(weight.numel() for weight in self.encoder.parameters())
        example = schema.example(9) if work > WORTH_CONVERTING else None
        (embeddings,) = run_encoder(self.encoder, tokens, schema, example, self.device, self.progress)
        return torch.from_numpy(embeddings)

    def to_manifest(self, features: int) -> dict[str, object]:
        return {"name": self.name, "features": features, "layout": self.layout}


class FittedDensity(NamedTuple):
    module: EmbeddingDensity
    entry: DensityEntry
    curve: Curve


def fit_embedding_density(embeddings: Tensor, options: Options) -> FittedDensity:
    """The flow has no part in the score, so no text is held out from it."""
    mean, deviation = embeddings.mean(0), embeddings.std(0).nan_to_num()
    deviation = deviation.clamp(min=max(0.01 * float(deviation.mean()), 1e-4))
    rows = np.random.default_rng(options.seed).permutation(((embeddings - mean) / deviation).double().numpy())
    columns = feature_columns(len(mean))
    recipe = choose_recipe(options, columns, len(rows))
    features, facts, curve = fit_density(columns, rows, validation_size(len(rows)), recipe, options)
    entry = density_entry(recipe.architecture, features.flow, facts, "of the embedding")
    return FittedDensity(EmbeddingDensity(mean, deviation, features), entry, curve)
