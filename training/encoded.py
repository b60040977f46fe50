"""Put the training inputs through a frozen encoder, and train the table model that stands behind it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from tqdm import tqdm

from flowgauge.models.engines import onnx_runtime
from flowgauge.models.engines.choice import fastest_engine, torch_engine
from flowgauge.models.engines.chunks import Workload
from flowgauge.models.host import usable_cores
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import Schema
from flowgauge.training.optim.loop import hides_progress
from flowgauge.training.options import Options
from flowgauge.training.split import Split
from flowgauge.training.table.selection.examples import read_examples
from flowgauge.training.table.train import train_table

DITHER = 1e-3  # of an embedding's usual spread, which the encoder must make 1


def progress_bar(label: str, total: int, unit: str, shown: bool) -> tqdm:
    return tqdm(range(total), label, unit=unit, leave=False, disable=hides_progress(shown))


def run_encoder(
    encoder: nn.Module,
    rows: np.ndarray,
    schema: Schema | type[Schema],
    example: np.ndarray | None,
    device: torch.device,
    progress: bool,
) -> list[np.ndarray]:
    """Give an `example` if the rows are enough to pay for converting the encoder to ONNX."""
    chunk, threads = schema.chunk_rows, usable_cores()
    if device.type == "cpu" and example is not None:
        graph = onnx_runtime.convert(encoder, "forward", example[:3])
        workload = Workload(chunk, threads, schema.lengths)
        engine = fastest_engine(encoder, "forward", example, graph, device, workload)
    else:
        engine = torch_engine(encoder.to(device), "forward", device, chunk, schema.lengths)
    results, step = [], chunk * max(32, 4 * threads)
    with progress_bar("embedding", len(rows), schema.unit, progress) as bar:
        for start in range(0, len(rows), step):
            results.append(engine.run(rows[start : start + step]))
            bar.update(len(results[-1][0]))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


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
