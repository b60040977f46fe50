"""The time of `p_value` on one core, beside three kNN searches: `python -m benchmarks.p_value_speed DATA`.

DATA is as for `benchmarks.accuracy`. The kNN searches get standardised rows, and look for 5 neighbours.
"""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from pyod.models.knn import KNN
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import load_task
from flowgauge import FlowDetector
from flowgauge.models.judge import FOR_PROGRAMS
from flowgauge.models.model import Model

TABLES = ("skin", "http", "smtp", "donors", "magic.gamma", "ALOI", "celeba", "campaign")
BATCH_ROWS = 10_000
HEADER = ["table", "training rows", "columns", "1 row", "after `compile`", "PyOD or brute force", "FAISS"]
HEADER += ["10,000 rows", "the fastest peer", "lead"]


def microseconds(call: Callable[[np.ndarray], object], rows: np.ndarray) -> float:
    """For each row, in the quickest of several tries."""
    number, repeat = (30, 10) if len(rows) == 1 else (1, 3)
    times = timeit.repeat(partial(call, rows), number=number, repeat=repeat, timer=time.process_time)
    return 1e6 * min(times) / number / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--training-rows", type=int, default=10_000, help="at most")
    options = parser.parse_args()
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    for name in options.tables:
        task = load_task(options.data / "tables" / f"{name}.npz", seed=0)
        training = task.training.to_numpy(float)[: options.training_rows]
        rows = np.resize(task.normal.to_numpy(float), (BATCH_ROWS, training.shape[1]))
        # `p_value` does not run the flow, so how long that trained makes no difference.
        detector = FlowDetector(random_state=0, device="cpu", epochs=1).fit(training)
        detector.model_ = Model(detector.model_.module, detector.model_.manifest, device="cpu", threads=1)
        detector.model_.compile_for_cpu(FOR_PROGRAMS)  # as `fit` leaves it
        scaler = StandardScaler().fit(training)
        known, standard = scaler.transform(training), scaler.transform(rows)
        index = faiss.IndexFlatL2(known.shape[1])
        index.add(known)
        brute = NearestNeighbors(algorithm="brute").fit(known)
        peers = KNN().fit(known).decision_function, brute.kneighbors, partial(index.search, k=5)
        with threadpool_limits(1):
            one, many = (
                [microseconds(detector.p_value, rows[:count])]
                + [microseconds(peer, standard[:count]) for peer in peers]
                for count in (1, BATCH_ROWS)
            )
            compiled = microseconds(detector.compile().p_value, rows[:1])
        cells = [f"{size:,}" for size in training.shape]
        cells += [f"{value:.0f}" for value in (one[0], compiled, min(one[1:3]), one[3])]
        cells += [f"{many[0]:.1f}", f"{min(many[1:]):.1f}", f"{min(many[1:]) / many[0]:.1f}x"]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
