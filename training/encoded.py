"""Train the table model that stands behind an encoder."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import Schema
from flowgauge.training.options import Options
from flowgauge.training.split import Split
from flowgauge.training.table.selection.examples import read_examples
from flowgauge.training.table.train import train_table

DITHER = 1e-3  # of an embedding's usual spread, which the encoder must make 1


def train_on_embeddings(
    embeddings: np.ndarray, schema: Schema, backbone: dict[str, Any], split: Split, options: Options
) -> tuple[Any, Manifest]:
    """The table module, and the manifest of a model that takes the inputs of `schema` and cannot sample."""
    # Copies of an input would become exact values to match, which another engine's rounding would miss.
    dither = np.random.default_rng(options.seed).normal(0, DITHER, embeddings.shape)
    types = dict.fromkeys(map(str, range(embeddings.shape[1])), "number")
    options = replace(options, types=types)
    table = train_table(read_examples(pd.DataFrame(embeddings + dither), options), split, options)
    inner = table.manifest
    return table.module, {
        **inner,
        "schema": schema.to_manifest(),
        "backbone": backbone | {"features": embeddings.shape[1]},
        "embedding": {"schema": inner["schema"], "density": inner["density"]},
        "density": {**inner["density"], "log_prob": "of the embedding", "noise_width": 0, "number_noise": 0},
    }
