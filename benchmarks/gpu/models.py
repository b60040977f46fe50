"""A saved model of each kind, from made-up data."""

from pathlib import Path
from typing import Any, NamedTuple

import transformers

from benchmarks.synthetic import synthetic_rows
from flowgauge import FlowDetector
from tests.pictures import panels, saved
from tests.series import sensors
from tests.texts import requests, tiny_encoder

# The shapes of all-MiniLM-L6-v2 and dinov2-small.
TEXT_SHAPE = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}
IMAGE_SHAPE = {"hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6, "image_size": 518}
SMALL_SHAPE = {"hidden_size": 24, "num_hidden_layers": 2}


class Saved(NamedTuple):
    folder: Path
    training: Any
    fresh: Any
    backbone: str | None


def train_every_kind(scratch: Path, device: str) -> dict[str, Saved]:
    small = SMALL_SHAPE if device == "cpu" else {}
    config = transformers.Dinov2Config(**IMAGE_SHAPE | small)
    pictures = saved(transformers.Dinov2Model, config, scratch / "pictures")
    words = Path(tiny_encoder(scratch))  # for its tokenizer
    texts = saved(transformers.BertModel, transformers.BertConfig(**TEXT_SHAPE | small), words)
    size = (48, 64) if small else (256, 256)
    cases: dict[str, tuple[Any, int, dict[str, Any]]] = {
        "table": (synthetic_rows, 2000 if small else 10_000, {}),
        "series": (sensors, 2000, {"time": "time"}),
        "text": (lambda count, seed: requests(count, seed)["text"].tolist(), 2000, {"backbone": texts}),
        "image": (lambda count, seed: panels(count, seed, size), 200, {"backbone": pictures}),
        "defects": (
            lambda count, seed: panels(count, seed, size),
            200,
            {"backbone": pictures, "kind": "defects", "image_size": 56 if small else None},
        ),
    }
    models = {}
    for kind, (make, count, options) in cases.items():
        training = make(count, seed=0)
        detector = FlowDetector("auto", 0.05, 0, epochs=3, device=device, **options).fit(training)
        models[kind] = Saved(
            detector.save(scratch / kind), training, make(64, seed=1), options.get("backbone")
        )
    return models
