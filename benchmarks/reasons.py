"""How often `explain` puts a corrupted column first: `python -m benchmarks.reasons DATA_FOLDER`.

One random column of a fresh normal row is corrupted until the row is flagged. A number moves up or down in
growing steps of its standard deviation; a column of text or two values tries its other known values.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from flowgauge import FlowDetector

TABLES = ("Cardiotocography", "magic.gamma", "pendigits", "satellite", "WDBC", "musk")
STEPS = (1, 2, 3, 4, 6, 8, 12, 20, 50)


def normal_tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in TABLES:
        data = np.load(folder / "tables" / f"{name}.npz")
        yield name, pd.DataFrame(data["X"][data["y"] == 0].astype(float)).add_prefix("x")
    data = np.load(folder / "embeddings" / "CIFAR10_0.npz")
    yield "CIFAR-10 embeddings", pd.DataFrame(data["X"][data["y"] == 0].astype(float)).add_prefix("x")
    yield "nsl_kdd", pd.read_csv(folder / "nsl_kdd" / "normal.csv")
    yield "adult", pd.read_csv(folder / "adult" / "adult.csv", skipinitialspace=True, na_values="?")


def corruptions(value: object, column: pd.Series, random: np.random.Generator) -> list[object]:
    if column.dtype.kind not in "if" or column.nunique() == 2:
        return [other for other in random.permutation(column.dropna().unique().tolist()) if other != value]
    step = random.choice([-1, 1]) * (column.std() or 1)
    return [value + size * step for size in STEPS]


def corrupted_rows(
    detector: FlowDetector, training: pd.DataFrame, fresh: pd.DataFrame, count: int
) -> tuple[list[dict], list[str]]:
    random = np.random.default_rng(0)
    rows, culprits = [], []
    for row in (
        fresh[detector.predict(fresh) == 1].sample(4 * count, replace=True, random_state=0).to_dict("records")
    ):
        name = str(random.choice(detector.model_.schema.names))
        tries = pd.DataFrame(
            [row | {name: value} for value in corruptions(row[name], training[name], random)]
        )
        if len(tries) and len(flagged := tries[detector.predict(tries) == -1]):
            rows.append(flagged.to_dict("records")[0])
            culprits.append(name)
        if len(rows) == count:
            break
    return rows, culprits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    print("| table | columns | corrupted rows | ranked first | in the first three |\n|---|---|---|---|---|")
    for name, table in normal_tables(options.data):
        table = table.sample(frac=1, random_state=0)[:12_000]
        training, fresh = table[len(table) // 5 :], table[: len(table) // 5]
        detector = FlowDetector(random_state=0, epochs=1).fit(training)  # the score does not use the flow
        rows, culprits = corrupted_rows(detector, training, fresh, options.rows)
        named = np.array([[reason["column"] for reason in reasons] for reasons in detector.explain(rows)])
        hits = named == np.array(culprits)[:, None]
        cells = f"{table.shape[1]} | {len(rows)} | {hits[:, 0].mean():.1%} | {hits.any(1).mean():.1%}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
