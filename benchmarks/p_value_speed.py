"""The time of `p_value` beside three kNN searches: `taskset -c 0 python -m benchmarks.p_value_speed DATA`.

DATA is as for `benchmarks.accuracy`. The kNN searches get standardised rows, and look for 5 neighbours.
"""

import argparse
import timeit
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from pyod.models.knn import KNN
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from benchmarks.accuracy import Task, load_task
from benchmarks.in_process import race
from flowgauge import FlowDetector

TABLES = ["skin", "http", "donors", "magic.gamma", "ALOI", "celeba", "campaign", "mnist", "Waveform", "musk"]
TABLES += ["WDBC", "CIFAR10_0", "20news_3", "MVTec-AD_bottle"]
BATCH_ROWS = 10_000
PEERS = ["PyOD or brute force", "lead", "FAISS"]
HEADER = ["table", "training rows", "columns", "first call, s", "1 row", *PEERS, "10,000 rows", *PEERS]


def measure(task: Task, training_rows: int) -> list[str]:
    training = task.training.to_numpy(float)[:training_rows]
    rows = np.resize(task.normal.to_numpy(float), (BATCH_ROWS, training.shape[1]))
    # `p_value` does not run the flow, so how long that trained makes no difference.
    detector = FlowDetector(random_state=0, device="cpu", epochs=1).fit(training)
    first_call = timeit.timeit(partial(detector.p_value, rows[:1]), number=1)

    scaler = StandardScaler().fit(training)
    known, standard = scaler.transform(training), scaler.transform(rows)
    index = faiss.IndexFlatL2(known.shape[1])
    index.add(known)
    peers = {
        "PyOD": KNN().fit(known).decision_function,
        "brute force": NearestNeighbors(algorithm="brute").fit(known).kneighbors,
        "FAISS": partial(index.search, k=5),
    }

    cells = [*(f"{size:,}" for size in training.shape), f"{first_call:.1f}"]
    for count, style in ((1, ",.0f"), (BATCH_ROWS, ".1f")):
        calls = {"flowgauge": partial(detector.p_value, rows[:count])}
        calls |= {name: partial(peer, standard[:count]) for name, peer in peers.items()}
        own, *usual, bare = (1e6 * time / count for time in race(calls, rounds=5, seconds=0.03).values())
        cells += [f"{own:{style}}", f"{min(usual):{style}}", f"{min(usual) / own:.1f}x", f"{bare:{style}}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES, help="names of .npz files in DATA's folders")
    parser.add_argument("--training-rows", type=int, default=10_000, help="at most")
    options = parser.parse_args()
    paths = {path.stem: path for path in options.data.glob("*/*.npz")}
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    for name in options.tables:
        cells = measure(load_task(paths[name], seed=0), options.training_rows)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
