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
from flowgauge.training.split import split_rows
from flowgauge.training.table.column_types import interpret
from flowgauge.training.table.columns import learn_column
from flowgauge.training.table.scoring import levels
from flowgauge.training.table.scoring.scorer import Ensemble, fit_ensemble

# How much one table's AUROC and AUPRC count, as it is and with anomalies among its training rows. These
# shares and the starting point were chosen with the labels of all the tables in view.
SHARES = {"oddbench": (1.0, 1.0), "tables": (5.0, 6.0), "nsl_kdd": (30.0, 0.0)}
DIRTY_SHARES = {"oddbench": (0.5, 0.0), "tables": (16.0, 0.0), "nsl_kdd": (30.0, 0.0)}
PLANTED_SHARES = (1.0, 1.0)
SEEDS = {"oddbench": 1, "tables": 3, "nsl_kdd": 3}  # OddBench has but one split
CONTAMINATION = 0.02
NORMAL_ROWS, ANOMALIES = 2048, 128  # drawn from each test
# With less decay, the weights did better on the tables they were learnt from, and worse on the others.
STEPS, RATE, DECAY = 50, 0.05, 2e-2
ABSENT = -100.0  # the measures of a part that a table does not have
STARTING_GAINS = (2.9, 1.6, 3.2, 0.8)
STARTING_OFFSETS = {"rarity": (0, 1, -0.4), "remoteness": (0, 0.5, 0.5), "rank_residual": (0, -0.5, 0)}
STARTING_OFFSETS |= {"core": (0.5, 0, 0), "local": (-0.6, 0, 0)}
STARTING_OFFSETS |= {"principal_residual": (1.3, 0.5, 0), "principal_remoteness": (1, 0, 0)}
# The false-alarm rates at which the normal rows' scores are read. Between them the rate is interpolated.
RATES = torch.cat([torch.linspace(1, 0.2, 9), torch.logspace(np.log10(0.14), -3, 9)])


class Example(NamedTuple):
    """One test. `measures` is [PARTS, MEASURES, rows], with the anomalies first."""

    fold: int
    shares: Tensor
    odds: Tensor  # normal rows for each anomaly
    traits: Tensor
    measures: Tensor


def measures_of(ensemble: Ensemble, parts: Tensor) -> Tensor:
    scale = levels.fit_scale(ensemble.usual)
    each = [Curves(scale.floors, scale.knots, heights)(parts) for heights in scale.measures.unbind(2)]
    measures = torch.stack(each).permute(2, 0, 1)
    return torch.cat([measures, torch.full((len(PARTS) - len(measures), *measures.shape[1:]), ABSENT)])


def with_mistakes(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """In each row, one cell is ten times too large, or comes from another row."""
    wrong, place = rows.copy(), (np.arange(len(rows)), random.integers(rows.shape[1], size=len(rows)))
    wrong[place] = np.where(random.random(len(rows)) < 0.5, 10 * rows[place], random.permutation(rows)[place])
    return wrong[wrong[place] != rows[place]]


def examples_of(shares: Tensor, path: Path, task: Task, plant: bool = False) -> Iterator[Example]:
    random = np.random.default_rng(0)
    table = interpret(task.training, Options())
    fitting = split_rows(len(table.rows), None, 0).fitting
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

    def example(shares: Tensor, anomalies: np.ndarray, odds: float) -> Example:
        both = measured(anomalies, ANOMALIES), measured(normal, NORMAL_ROWS)
        traits = levels.traits_of(len(fitting), len(columns))
        return Example(fold_of(path), shares, torch.tensor(min(odds, 60.0)), traits, torch.cat(both, 2))

    yield example(shares, anomalies, len(normal) / len(anomalies))
    if plant:
        yield example(torch.tensor(PLANTED_SHARES), with_mistakes(normal, random), 20.0)


def all_examples(data: Path) -> Iterator[Example]:
    for group, path in tqdm(sets_in(data, SHARES), disable=None):
        clean, dirty = (torch.tensor(shares[group]) / SEEDS[group] for shares in (SHARES, DIRTY_SHARES))
        for seed in range(SEEDS[group]):
            task = load_task(path, seed)
            yield from examples_of(clean, path, task, plant=group == "tables" and not seed)
            if group != "oddbench" or len(task.anomalies) >= CONTAMINATION * len(task.training):
                yield from examples_of(dirty, path, task.contaminated(CONTAMINATION))


def merits(weights: levels.Weights, odds: Tensor, traits: Tensor, measures: Tensor) -> Tensor:
    """Each example's AUROC and AUPRC. The interpolation gives them a gradient."""
    heights = (weights.gains[:, None] @ measures)[:, :, 0] + (traits @ weights.offsets.T)[..., None]
    anomalies, normal = (
        part.sort().values for part in heights.logsumexp(1).split([ANOMALIES, NORMAL_ROWS], 1)
    )
    knots = normal[:, ((1 - RATES) * NORMAL_ROWS).long()]
    knots = knots + 0.001 * torch.arange(-8, len(RATES) - 8) * (
        knots[:, -3:-2] - knots[:, 2:3] + 0.01
    )  # no ties
    above = torch.searchsorted(knots, anomalies).clamp(1, len(RATES) - 1)
    low, high = knots.gather(1, above - 1), knots.gather(1, above)
    logs = torch.lerp(RATES.log()[above - 1], RATES.log()[above], (anomalies - low) / (high - low))
    false_alarms, caught = logs.clamp(max=0).exp(), torch.arange(ANOMALIES, 0, -1) / ANOMALIES
    return torch.stack([1 - false_alarms, caught / (caught + false_alarms * odds[:, None])], 1).mean(2)


def learn(examples: list[Example]) -> levels.Weights:
    """Climbs the two figures themselves. Losses that stand in for them did worse than equal weights."""
    shares, *tests = map(torch.stack, list(zip(*examples, strict=True))[1:])
    shapes = (len(levels.MEASURES),), (len(PARTS), 1), (len(PARTS), len(levels.TRAITS))
    by_measure, by_part, offsets = changes = [torch.zeros(shape, requires_grad=True) for shape in shapes]
    starts = torch.tensor([STARTING_OFFSETS.get(part, (0, 0, 0)) for part in PARTS])

    def weights() -> levels.Weights:
        return levels.Weights(
            torch.tensor(STARTING_GAINS) * (by_measure + by_part / 2).exp(), starts + offsets
        )

    optimizer = torch.optim.Adam(changes, RATE, (0.8, 0.99), weight_decay=2 * DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (-(merits(weights(), *tests) * shares).sum() / shares.sum()).backward()
        optimizer.step()
        schedule.step()
    return weights()


def as_json(weights: levels.Weights) -> str:
    """A line for each part."""
    names, rows = (
        (*levels.MEASURES, *levels.TRAITS),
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
    examples = list(all_examples(parser.parse_args().data))
    kept = ([example for example in examples if example.fold != fold] for fold in range(FOLDS + 1))
    *without_fold, shipped = (as_json(learn(chosen)) for chosen in kept)
    Path(levels.__file__).with_name("weights.json").write_text(shipped + "\n")
    FOLD_WEIGHTS.write_text("[" + ", ".join(without_fold) + "]\n")


if __name__ == "__main__":
    main()
