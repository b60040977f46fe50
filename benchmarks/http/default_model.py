"""The default model: `/log_prob` against mosec around PyOD's KNN, and `/explain` against another checkout."""

import statistics
import timeit
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.accuracy import load_task
from benchmarks.http.harness import ROOT, SERVER_CORE, Bench, Load, medians, paused, print_table
from benchmarks.offline import measure
from benchmarks.synthetic import synthetic_rows, trained
from tests.serving import FLOWGAUGE, serve

TABLES = ("magic.gamma", "ALOI")
EXPLAINED_ROWS = 10


def _tables(bench: Bench) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    if bench.data is None:
        yield "made up", synthetic_rows(4000), synthetic_rows(256, seed=1)
        return
    for name in TABLES:
        task = load_task(bench.data / "tables" / f"{name}.npz", seed=0)
        yield name, task.training.to_numpy(float), task.normal.to_numpy(float)[:256]


def against_knn(bench: Bench) -> None:
    """The peer batches only the one-row requests of 64 clients, as elsewhere that would cost it time."""
    table = []
    for name, training, fresh in _tables(bench):
        folder, source = bench.scratch / f"default-{name}", bench.scratch / "training.npy"
        trained("auto", training, device="cpu").save(folder)
        np.save(source, training)
        with bench.flowgauge(folder) as ours, bench.peer("mosec", str(source), training.shape[1]) as peer:
            for rows, clients, path in ((1, 1, "_alone"), (1, 64, ""), (256, 4, "_alone")):
                body, runs = {"inputs": fresh[:rows].tolist()}, []
                for _ in range(bench.rounds):
                    with paused([peer]):
                        own = bench.run(ours, Load("/log_prob", body, clients))
                    runs.append((own, bench.run(peer, Load(f"/log_prob{path}", body, clients))))
                own, other = (medians(list(side)) for side in zip(*runs, strict=True))
                rates = f"{own.rate:,.0f}", f"{other.rate:,.0f}", f"{own.rate / other.rate:.1f}x"
                size = "{}, {:,} x {}".format(name, *training.shape)
                table.append([size, str(clients), str(rows), *rates, str(own.errors + other.errors)])
    header = ["table", "clients", "rows", "flowgauge, req/s", "mosec + PyOD KNN", "ratio", "errors"]
    print_table("The default model against kNN", header, table)


def explain(bench: Bench) -> None:
    """Each checkout trains its own model. The rows have one cell that is far out."""
    checkouts, table = [ROOT, *([bench.against.resolve()] if bench.against else [])], []
    for columns in (32, 768):
        np.save(bench.scratch / "rows.npy", synthetic_rows(4000, columns))
        wrong = synthetic_rows(EXPLAINED_ROWS, columns, seed=1) + 8 * np.eye(EXPLAINED_ROWS, columns)
        cells = [str(columns)]
        for number, checkout in enumerate(checkouts):
            model = f"explain-{columns}-{number}"
            measure(f"train rows.npy --epochs 2 --out {model}", checkout, bench.scratch)
            pinned = ["env", "-C", checkout, f"PYTHONPATH={checkout}", "taskset", "-c", SERVER_CORE]
            with serve(command=[*pinned, *FLOWGAUGE, "serve", bench.scratch / model]) as server:
                requests = [partial(server.post, "/explain", inputs=[row]) for row in wrong.tolist()]
                seconds = [min(timeit.repeat(call, number=1, repeat=bench.rounds)) for call in requests]
            cells.append(f"{1000 * statistics.median(seconds):.1f}")
        table.append(cells)
    print_table("/explain of one row", ["columns", "ms", "the other's"][: 1 + len(checkouts)], table)
