"""Put texts through the encoder, and fit the flow and the scorer to their embeddings."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from flowgauge.models.engines import onnx_runtime
from flowgauge.models.engines.choice import fastest_engine, torch_engine
from flowgauge.models.engines.devices import usable_cores
from flowgauge.models.manifest import DensityEntry
from flowgauge.models.text.backbone import DEFAULT_BACKBONE, load_backbone
from flowgauge.models.text.module import EmbeddingDensity, feature_columns
from flowgauge.models.text.schema import TextSchema
from flowgauge.models.text.tokenizer import count_tokens
from flowgauge.training.optim import distributed
from flowgauge.training.optim.loop import hides_progress
from flowgauge.training.options import Options
from flowgauge.training.split import validation_size
from flowgauge.training.table.architecture import choose_recipe
from flowgauge.training.table.density import fit_density

WORTH_CONVERTING = 4e11  # tokens times weights: with MiniLM, 18,000 tokens save what converting to ONNX takes
TEXTS_AT_ONCE = 2048


class Embedder:
    def __init__(self, options: Options) -> None:
        self.name, self.progress = str(options.backbone or DEFAULT_BACKBONE), options.progress
        self.tokenizer, self.encoder, self.layout = load_backbone(self.name)
        self.device = distributed.training_device(options.device)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        tokens, chunk, encoder = self.tokenizer(texts), TextSchema.chunk_rows, self.encoder
        work = float(count_tokens(tokens).sum()) * sum(weight.numel() for weight in encoder.parameters())
        if self.device.type == "cpu" and work > WORTH_CONVERTING:
            example = self.tokenizer.example(9)
            graph = onnx_runtime.convert(encoder, "forward", example[:3])
            engine = fastest_engine(
                encoder, "forward", example, graph, self.device, chunk, usable_cores(), count_tokens
            )
        else:
            engine = torch_engine(encoder.to(self.device), "forward", self.device, chunk, count_tokens)
        parts = []
        with progress_bar("embedding", len(tokens), "text", self.progress) as bar:
            for start in range(0, len(tokens), TEXTS_AT_ONCE):
                parts.append(engine.run(tokens[start : start + TEXTS_AT_ONCE])[0])
                bar.update(len(parts[-1]))
        return torch.from_numpy(np.concatenate(parts))

    def to_manifest(self, features: int) -> dict[str, object]:
        return {"name": self.name, "features": features, "layout": self.layout}


def progress_bar(label: str, total: int, unit: str, shown: bool) -> tqdm:
    return tqdm(range(total), label, unit=unit, leave=False, disable=hides_progress(shown))


class FittedDensity(NamedTuple):
    module: EmbeddingDensity
    entry: DensityEntry
    curve: list[tuple[int, float]]


def fit_embedding_density(embeddings: Tensor, options: Options) -> FittedDensity:
    """The flow has no part in the score, so no text is held out from it."""
    mean, deviation = embeddings.mean(0), embeddings.std(0).nan_to_num()
    deviation = deviation.clamp(min=max(0.01 * float(deviation.mean()), 1e-4))
    rows = np.random.default_rng(options.seed).permutation(((embeddings - mean) / deviation).double().numpy())
    columns = feature_columns(len(mean))
    recipe = choose_recipe(options, columns, len(rows))
    features, facts, curve = fit_density(columns, rows, validation_size(len(rows)), recipe, options)
    entry: DensityEntry = {
        "architecture": asdict(recipe.architecture),
        "log_prob": "of the embedding",
        "noise_width": 0,
        "number_noise": 0,
        "layers": [type(layer).__name__ for layer in features.flow.layers],
        **facts,  # type: ignore[typeddict-item]
    }
    return FittedDensity(EmbeddingDensity(mean, deviation, features), entry, curve)
