"""Learn the weights that fuse the parts of the default score: `python -m benchmarks.learn_weights DATA`.

It writes those that flowgauge ships, and for `benchmarks.accuracy` the weights learnt without each fold of
the tables. DATA is as for that benchmark.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks.accuracy import FOLD_WEIGHTS, FOLDS, Task, fold_of, load_task, sets_in
from flowgauge.models.table.schema import TableSchema
from flowgauge.models.table.scoring.ensemble import EMBEDDING_PARTS, PARTS, Curves
from flowgauge.training.options import Options
from flowgauge.training.table.column_types import interpret
from flowgauge.training.table.columns import learn_column
from flowgauge.training.table.scoring import levels
from flowgauge.training.table.scoring.scorer import Ensemble, fit_ensemble

# How much each source counts in all. Within a source, the tables count alike.
SHARES = {
    "oddbench": 1.0,
    "tables": 0.8,
    "dirty tables": 0.5,
    "nsl_kdd": 0.06,
    "dirty nsl_kdd": 0.04,
    "planted": 0.1,
}
CONTAMINATION = 0.02
NORMAL_ROWS, ANOMALIES = 1024, 256  # drawn from each test
NORMAL_BATCH, ANOMALY_BATCH = 64, 16
STEPS, RATE, DECAY = 100, 0.05, 2.5e-3
STARTING_GAINS = (0.8, 1.0, 1.0, 0.8, 0.2)


class Example(NamedTuple):
    """One test. Its rows are [PARTS, MEASURES, rows]."""

    source: str
    fold: int
    traits: Tensor
    normal: Tensor
    anomalies: Tensor


def measures_of(ensemble: Ensemble, parts: Tensor) -> Tensor:
    scale = levels.fit_scale(ensemble.usual)
    each = [Curves(scale.floors, scale.knots, heights)(parts) for heights in scale.measures.unbind(2)]
    return torch.stack(each).permute(2, 0, 1)


def with_mistakes(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """In each row, one cell is ten times too large, or comes from another row."""
    wrong, place = rows.copy(), (np.arange(len(rows)), random.integers(rows.shape[1], size=len(rows)))
    wrong[place] = np.where(random.random(len(rows)) < 0.5, 10 * rows[place], random.permutation(rows)[place])
    return wrong[wrong[place] != rows[place]]


def examples_of(source: str, path: Path, task: Task) -> Iterator[Example]:
    """The scorer is fitted to four fifths of the rows, as it is when the others calibrate."""
    random = np.random.default_rng(0)
    table = interpret(task.training, Options())
    fitting = random.permutation(len(table.rows))[: len(table.rows) * 4 // 5]
    outlines = enumerate(table.schema.columns)
    columns = [
        learn_column(outline, table.rows[fitting, index].astype(float))[0] for index, outline in outlines
    ]
    schema = TableSchema(columns, table.schema.source_names, table.schema.named)
    training, normal, anomalies = (
        schema.from_frame(frame).astype(float) for frame in (task.training, task.normal, task.anomalies)
    )
    ensemble = fit_ensemble(columns, training[fitting], 0, levels.learnt_weights())
    if ensemble.usual.shape[1] == len(EMBEDDING_PARTS):
        return

    def measured(rows: np.ndarray, count: int) -> Tensor:
        chunks = torch.tensor(rows[np.resize(random.permutation(len(rows)), count)]).split(256)
        return measures_of(ensemble, torch.cat([ensemble.scorer.evidence(chunk)[0] for chunk in chunks]))

    example = Example(
        source, fold_of(path), ensemble.traits, measured(normal, NORMAL_ROWS), measured(anomalies, ANOMALIES)
    )
    yield example
    if source == "tables":
        yield example._replace(source="planted", anomalies=measured(with_mistakes(normal, random), ANOMALIES))


def learn(examples: list[Example]) -> list[levels.Weights]:
    """Weights without each fold, then from all, side by side. The loss is a smooth share of normal rows
    that outrank an anomaly, with its logarithm added to favour the top of the ranking."""
    sources = [example.source for example in examples]
    shares = torch.tensor([SHARES[source] / sources.count(source) for source in sources])
    counted = shares[:, None] * (
        torch.tensor([example.fold for example in examples])[:, None] != torch.arange(FOLDS + 1)
    )
    counted /= counted.sum(0)
    traits, normal, anomalies = (torch.stack(tensors) for tensors in list(zip(*examples, strict=True))[2:])

    # Gains are exponentials, so that no level falls as its part rises.
    shared = torch.zeros(FOLDS + 1, len(levels.MEASURES), requires_grad=True)
    own = torch.zeros(len(PARTS), FOLDS + 1, len(levels.MEASURES), requires_grad=True)
    offsets = torch.zeros(len(PARTS), FOLDS + 1, len(levels.TRAITS), requires_grad=True)
    optimizer, generator = torch.optim.Adam([shared, own, offsets]), torch.Generator().manual_seed(0)

    def gains() -> Tensor:
        return torch.tensor(STARTING_GAINS) * (shared + own).exp()

    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
        rows = [
            tensor[..., torch.randint(tensor.shape[3], (count,), generator=generator)]
            for tensor, count in ((normal, NORMAL_BATCH), (anomalies, ANOMALY_BATCH))
        ]
        shifts = 2 * torch.einsum("pft,et->epf", offsets, traits)[..., None]
        usual, odd = (
            (gains() @ torch.cat(rows, 3) + shifts).logsumexp(1).split([NORMAL_BATCH, ANOMALY_BATCH], 2)
        )
        # In units of the normal rows' spread, or the loss could be lowered by raising every gain.
        spread = usual.sort(2).values[..., NORMAL_BATCH // 8 : -NORMAL_BATCH // 8].std(2) + 0.02
        above = (4 * (usual[:, :, None] - odd[..., None]) / spread[..., None, None]).sigmoid().mean(3)
        loss = ((above + 0.1 * (above + 0.01).log()).mean(2) * counted).sum()
        optimizer.zero_grad()
        (loss + DECAY * (own.square().sum() + shared.square().sum() + offsets.square().sum())).backward()
        optimizer.step()
    return [
        levels.Weights(*pair)
        for pair in zip(gains().detach().unbind(1), (2 * offsets).detach().unbind(1), strict=True)
    ]


def as_json(weights: levels.Weights) -> str:
    """A line for each part."""
    names, rows = levels.MEASURES + levels.TRAITS, torch.cat(weights, 1).double().round(decimals=2).tolist()
    lines = [
        f'  "{part}": {json.dumps(dict(zip(names, row, strict=True)))}'
        for part, row in zip(PARTS, rows, strict=True)
    ]
    return "{\n" + ",\n".join(lines) + "\n}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    examples = []
    for group, path in tqdm(
        sets_in(parser.parse_args().data, ("oddbench", "tables", "nsl_kdd")), disable=None
    ):
        task = load_task(path, seed=0)
        examples += examples_of(group, path, task)
        if group != "oddbench":
            examples += examples_of(f"dirty {group}", path, task.contaminated(CONTAMINATION))
    *without_fold, shipped = map(as_json, learn(examples))
    Path(levels.__file__).with_name("weights.json").write_text(shipped + "\n")
    FOLD_WEIGHTS.write_text("[" + ", ".join(without_fold) + "]\n")


if __name__ == "__main__":
    main()
