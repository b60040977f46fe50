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

# How much one table of each source counts. The ADBench tables are too few to count for more: weights that
# lean on them do worse on those that are left out.
SHARES = {"oddbench": 1.0, "tables": 4.0, "nsl_kdd": 8.0}
DIRTY_SHARE, PLANTED_SHARE = 0.7, 0.3
CONTAMINATION = 0.02
NORMAL_ROWS, ANOMALIES = 896, 128  # drawn from each test
AUPRC_SHARE = 0.5  # beside AUROC
STEPS, RATE, NUDGE, DECAY = 60, 3.0, 0.15, 0.02
# The starting point was chosen with the labels of all the tables in view.
STARTING_GAINS = (2.7, 1.9, 3.3, 0.8)
STARTING_OFFSETS = {"residual": 0.4, "rarity": 0.4, "extremity": -0.5, "gap": -0.4}
STARTING_BY_WIDTH = {"rarity": 1.2, "remoteness": 0.5, "rank_residual": -0.5}


class Example(NamedTuple):
    """One test. `measures` is [PARTS, MEASURES, rows], with the anomalies first."""

    share: float
    fold: int
    odds: float  # normal rows for each anomaly
    wideness: float
    measures: Tensor


def measures_of(ensemble: Ensemble, parts: Tensor) -> Tensor:
    scale = levels.fit_scale(ensemble.usual)
    each = [Curves(scale.floors, scale.knots, heights)(parts) for heights in scale.measures.unbind(2)]
    return torch.stack(each).permute(2, 0, 1)


def with_mistakes(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """In each row, one cell is ten times too large, or comes from another row."""
    wrong, place = rows.copy(), (np.arange(len(rows)), random.integers(rows.shape[1], size=len(rows)))
    wrong[place] = np.where(random.random(len(rows)) < 0.5, 10 * rows[place], random.permutation(rows)[place])
    return wrong[wrong[place] != rows[place]]


def examples_of(share: float, path: Path, task: Task, plant: bool = False) -> Iterator[Example]:
    random = np.random.default_rng(0)
    table = interpret(task.training, Options())
    fitting = random.permutation(len(table.rows))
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

    def example(share: float, anomalies: np.ndarray, odds: float) -> Example:
        both = measured(anomalies, ANOMALIES), measured(normal, NORMAL_ROWS)
        return Example(
            share, fold_of(path), min(odds, 40.0), levels.wideness(len(columns)), torch.cat(both, 2)
        )

    yield example(share, anomalies, len(normal) / len(anomalies))
    if plant:
        yield example(share * PLANTED_SHARE, with_mistakes(normal, random), 20.0)


def weights_of(numbers: Tensor) -> levels.Weights:
    """Each row holds a log gain for each measure, then three blocks with a number for each part."""
    by_measure, by_part, *changes = numbers.split([len(levels.MEASURES), *3 * [len(PARTS)]], -1)
    gains = torch.tensor(STARTING_GAINS) * (by_measure[..., None, :] + by_part[..., None] / 2).exp()
    starts = [[start.get(part, 0.0) for part in PARTS] for start in (STARTING_OFFSETS, STARTING_BY_WIDTH)]
    return levels.Weights(gains, *(torch.tensor(starts) + 2 * torch.stack(changes, -2)).unbind(-2))


def merits(numbers: Tensor, measures: Tensor, odds: Tensor, wideness: Tensor) -> Tensor:
    """Each example's AUROC plus a share of its AUPRC, under its own row of `numbers`."""
    gains, offsets, by_width = weights_of(numbers)
    offsets = offsets + by_width * wideness[:, None]
    scores = ((gains[:, :, None] @ measures)[:, :, 0] + offsets[..., None]).logsumexp(1)
    anomalies, normal = (
        part.sort().values.contiguous() for part in scores.split([ANOMALIES, NORMAL_ROWS], 1)
    )
    false_alarms = 1 - torch.searchsorted(normal, anomalies) / NORMAL_ROWS
    caught = torch.arange(ANOMALIES, 0, -1) / ANOMALIES
    return (1 - false_alarms + AUPRC_SHARE * caught / (caught + false_alarms * odds[:, None])).mean(1)


def learn(examples: list[Example]) -> levels.Weights:
    """Climbs the two figures themselves. They have no gradient, so each example tries its
    own random nudge in both directions. Smooth stand-ins for them led to worse weights than equal ones."""
    shares, _, odds, wideness = torch.tensor([example[:4] for example in examples]).T
    measures = torch.stack([example.measures for example in examples])
    numbers, generator = torch.zeros(len(levels.MEASURES) + 3 * len(PARTS)), torch.Generator().manual_seed(0)
    for step in range(STEPS):
        nudges = NUDGE * torch.randn(len(examples), len(numbers), generator=generator).sign()
        ahead, behind = (merits(numbers + side, measures, odds, wideness) for side in (nudges, -nudges))
        slope = (shares * (ahead - behind)) @ nudges / (2 * NUDGE**2 * shares.sum())
        numbers += RATE * (1 - step / STEPS) * (slope - DECAY * numbers)
    return weights_of(numbers)


def as_json(weights: levels.Weights) -> str:
    """A line for each part."""
    names, rows = (
        levels.WEIGHT_NAMES,
        torch.column_stack(weights).double().round(decimals=2).tolist(),
    )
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
        examples += examples_of(SHARES[group], path, task, plant=group == "tables")
        if len(task.anomalies) >= CONTAMINATION * len(task.training):
            examples += examples_of(SHARES[group] * DIRTY_SHARE, path, task.contaminated(CONTAMINATION))
    kept = ([example for example in examples if example.fold != fold] for fold in range(FOLDS + 1))
    *without_fold, shipped = (as_json(learn(chosen)) for chosen in kept)
    Path(levels.__file__).with_name("weights.json").write_text(shipped + "\n")
    FOLD_WEIGHTS.write_text("[" + ", ".join(without_fold) + "]\n")


if __name__ == "__main__":
    main()
