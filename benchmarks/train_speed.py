"""The whole train command against another checkout: `python -m benchmarks.train_speed DATA OTHER`.

Both train with their defaults on the same normal rows of an ADBench table, in turns. Each then scores the
table's other rows, which shows what the speed cost in likelihood and in AUROC.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.offline import ROOT, measure

TABLES = {"WDBC": 350, "pendigits": 900, "magic.gamma": 10_000}  # and the rows to train on
TEST_ROWS = 2000  # of each class, at most


def write_files(data: Path, name: str, folder: Path) -> tuple[str, np.ndarray]:
    """The training file's size in words, and the test file's labels."""
    arrays, random = np.load(data / "tables" / f"{name}.npz"), np.random.default_rng(0)
    normal, anomalies = (random.permutation(arrays["X"][arrays["y"] == label]) for label in (0, 1))
    training, fresh = np.split(normal, [TABLES[name]])
    parts = fresh[:TEST_ROWS], anomalies[:TEST_ROWS]
    for file, rows in (("train.csv", training), ("test.csv", np.concatenate(parts))):
        pd.DataFrame(rows).add_prefix("x").to_csv(folder / file, index=False)
    return "{:,} x {}".format(*training.shape), np.repeat([0, 1], list(map(len, parts)))


def quality(checkout: Path, model: str, folder: Path, labels: np.ndarray) -> tuple[float, float]:
    """The median log-likelihood of the fresh normal rows, and the AUROC."""
    measure(f"score {model} test.csv --out {model}.csv", checkout, folder)
    scored = pd.read_csv(folder / f"{model}.csv")
    return scored["log_prob"][labels == 0].median(), 100 * roc_auc_score(labels, scored["score"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("other", type=Path, help="the folder of another checkout")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many runs counts")
    options = parser.parse_args()
    sides = {"own": ROOT, "other": options.other.resolve()}
    print("| table | seconds | the other's | ratio | log-likelihood | the other's | AUROC | the other's |")
    print("|---" * 8 + "|")
    for name in options.tables:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            size, labels = write_files(options.data, name, folder)
            rounds = [
                [measure(f"train train.csv --out {model}", path, folder)[0] for model, path in sides.items()]
                for _ in range(options.rounds)
            ]
            own, other = map(statistics.median, zip(*rounds, strict=True))
            found = [quality(path, model, folder, labels) for model, path in sides.items()]
        figures = " | ".join(f"{figure:.2f}" for figure in np.transpose(found).ravel())
        print(f"| {name}, {size} | {own:.1f} | {other:.1f} | {other / own:.1f}x | {figures} |", flush=True)


if __name__ == "__main__":
    main()
