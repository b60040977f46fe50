"""Write samples to a file, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.model import Model
from flowgauge.training.files import read_table, write_csv
from flowgauge.training.offline.formats import formats

CELLS_PER_BATCH = 2_000_000


def write_samples(
    model: Model,
    out: Path,
    n: int,
    seed: int | None,
    temperature: float,
    context: dict[str, str],
    history: Path | None = None,
) -> None:
    given = pd.DataFrame([context]) if context else None
    if model.schema.history_rows or history is not None:
        past = None if history is None else read_table(history)
        write_csv(out, [model.forecast(n, seed, temperature, given, past)[0]])
    elif write := formats(model.schema.kind).write_samples:
        write(model.schema, out, _draw(model, n, seed, temperature, given), n)
    else:
        raise InputError(f"this model cannot draw independent {model.schema.unit}s")


def _draw(
    model: Model, n: int, seed: int | None, temperature: float, context: pd.DataFrame | None
) -> Iterator[np.ndarray]:
    if seed is not None and seed < 0:
        raise InputError("the seed must not be negative")
    random = np.random.default_rng(seed)
    size = max(1, CELLS_PER_BATCH // model.schema.width)
    for start in range(0, n, size):
        yield model.sample(model.noise(min(size, n - start), random, temperature, context))[0]
