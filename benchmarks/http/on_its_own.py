"""flowgauge with large bodies, real rows, other widths, more workers, a candidate and no shortcut."""

import io
import os
import shutil
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.http.harness import CORES, SERVER_CORE, Bench, Load, medians, print_table
from benchmarks.synthetic import synthetic_rows, trained
from flowgauge.models import store
from flowgauge.models.model import Model
from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY, write_arrow

BULK_ROWS = 10_000
HEADER = ["start-up, s", "1 client, median ms", "64 clients, req/s", "p99 ms", "256-row req/s", "errors"]


def _bulk_loads(rows: np.ndarray) -> dict[str, Load]:
    npy = io.BytesIO()
    np.save(npy, rows.astype(np.float32))
    columns = {str(index): column for index, column in enumerate(rows.astype(np.float32).T)}
    return {
        ".npy": Load("/log_prob", npy.getvalue(), 2, NPY.decode()),
        "Arrow": Load("/log_prob", write_arrow(columns), 2, ARROW.decode()),
        "JSON": Load("/log_prob", {"inputs": rows.tolist()}, 2),
    }


def _in_process_rate(folder: Path, rows: np.ndarray, seconds: float, device: str) -> float:
    model = Model.load(folder, device=device, threads=1)
    model.compile_for_cpu()  # as the service does
    model.warm_up()
    os.sched_setaffinity(0, {SERVER_CORE})
    started, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        model.evaluate(rows)
        calls += 1
    os.sched_setaffinity(0, CORES)
    return calls * len(rows) / elapsed


def bulk(bench: Bench) -> None:
    """The rate of 10,000-row requests, and what a stream of them does to one-row callers."""
    rows, table = synthetic_rows(BULK_ROWS, seed=1), []
    one_row = Load("/log_prob", {"inputs": rows[:1].tolist()}, 4)
    for arch in ("realnvp", "spline"):
        with bench.flowgauge(bench.model(arch)) as server:
            for name, load in _bulk_loads(rows).items():
                rates, runs = [], []
                for _ in range(bench.rounds):
                    rates.append(_in_process_rate(bench.model(arch), rows, bench.seconds, bench.device))
                    runs.append(bench.run(server, load, seconds=2 * bench.seconds))
                in_process, alone = np.median(rates), medians(runs)
                with bench.start_wrk(server, load, 2 * bench.seconds + 1) as stream:
                    time.sleep(0.5)
                    small = bench.run(server, one_row, seconds=2 * bench.seconds)
                    stream.communicate()
                rate = alone.rate * BULK_ROWS
                waits = f"{small.median_ms:.2f} / {small.p99_ms:.2f}"
                errors = str(alone.errors + small.errors)
                table.append([arch, name, f"{rate:,.0f}", f"{rate / in_process:.0%}", waits, errors])
    header = [
        "model",
        "body",
        "rows/s",
        "of in-process",
        "4 one-row callers meanwhile, median / p99 ms",
        "errors",
    ]
    print_table("10,000-row requests", header, table)


def shortcut(bench: Bench) -> None:
    """One-row requests with the shortcut past ASGI on and off."""
    folder, body = bench.model("realnvp"), {"inputs": synthetic_rows(1, seed=1).tolist()}
    with bench.flowgauge(folder) as on, bench.flowgauge(folder, shortcut=False) as off:
        servers = {"on": on, "off": off}
        runs: dict[tuple[str, int], list] = {(name, clients): [] for clients in (1, 64) for name in servers}
        for _ in range(bench.rounds):
            for name, clients in runs:
                runs[name, clients].append(bench.run(servers[name], Load("/log_prob", body, clients)))
    table = []
    for name in servers:
        alone, many = medians(runs[name, 1]), medians(runs[name, 64])
        table.append([name, f"{alone.median_ms:.3f}", f"{many.rate:,.0f}", str(alone.errors + many.errors)])
    print_table("The shortcut", ["shortcut", "1 client, median ms", "64 clients, req/s", "errors"], table)


def shadow(bench: Bench) -> None:
    """What a candidate costs callers. Each run is compared with its neighbour, which shares its noise."""
    folder = shutil.copytree(bench.model("realnvp"), bench.scratch / "shadowed")
    store.add_version(folder, *store.read(folder), candidate=True)
    rows, table = synthetic_rows(BULK_ROWS, seed=1), []
    loads = {
        "one row, 1 client": Load("/log_prob", {"inputs": rows[:1].tolist()}, 1),
        "one row, 64 clients": Load("/log_prob", {"inputs": rows[:1].tolist()}, 64),
        "10,000 rows as .npy": _bulk_loads(rows)[".npy"],
    }
    with bench.flowgauge(bench.model("realnvp")) as alone, bench.flowgauge(folder) as beside:

        def counts() -> np.ndarray:
            return np.array([beside.metric(f"flowgauge_{name}_total") for name in ("shadow_rows", "rows")])

        for name, load in loads.items():
            before = counts()
            pairs = [
                [bench.run(server, load).rate for server in (alone, beside)] for _ in range(bench.rounds)
            ]
            without, with_one = np.array(pairs).T
            changes, share = with_one / without - 1, np.divide(*(counts() - before))
            change = f"{np.median(changes):+.1%} ({changes.min():+.0%} to {changes.max():+.0%})"
            table.append([name, f"{np.median(without):,.0f}", change, f"{share:.1%}"])
    print_table(
        "A candidate", ["requests", "req/s without", "change, median (range)", "rows shadowed"], table
    )


def workers(bench: Bench) -> None:
    """Two workers against one, for callers that connect together. On two cores, wrk shares one of them."""
    folder, body, table = bench.model("auto"), {"inputs": synthetic_rows(256, seed=1).tolist()}, []
    with bench.flowgauge(folder) as one, bench.flowgauge(folder, workers=2) as two:

        def busy_seconds() -> np.ndarray:
            return np.array([sum(worker.cpu_times()[:2]) for worker in two.workers()])

        for clients in (2, 4, 64):
            load, runs, shares = Load("/log_prob", body, clients), [], []
            for _ in range(bench.rounds):
                before = busy_seconds()
                runs.append((bench.run(one, load), bench.run(two, load)))
                used = busy_seconds() - before
                shares.append(used.max() / used.sum())
            alone, pair = (medians(list(own)) for own in zip(*runs, strict=True))
            rates = f"{alone.rate:,.0f}", f"{pair.rate:,.0f}", f"{pair.rate / alone.rate:.2f}x"
            table.append([str(clients), *rates, f"{max(shares):.0%}", str(alone.errors + pair.errors)])
    header = ["callers", "1 worker, req/s", "2 workers", "ratio", "busier one's share, worst round", "errors"]
    print_table("Workers, with the default model and 256-row requests", header, table)


def _profile(bench: Bench, folder: Path, rows: list, explain: bool = False) -> list[str]:
    started = time.perf_counter()
    with bench.flowgauge(folder) as server:
        start_up = time.perf_counter() - started
        alone = bench.run(server, Load("/log_prob", {"inputs": rows[:1]}, 1))
        many = bench.measure(server, Load("/log_prob", {"inputs": rows[:1]}, 64))
        large = bench.run(server, Load("/log_prob", {"inputs": rows[:256]}, 4))
        runs = [alone, many, large]
        explaining = [partial(server.post, "/explain", inputs=[row]) for row in rows[: 3 * explain]]
        explain_ms = [1000 * timeit.timeit(request, number=1) for request in explaining]
    cells = [f"{start_up:.1f}", f"{alone.median_ms:.3f}", f"{many.rate:,.0f}", f"{many.p99_ms:.2f}"]
    cells += [f"{large.rate:,.0f}", str(sum(run.errors for run in runs))]
    return [*cells, f"{np.median(explain_ms):.1f}" if explain else ""]


def wide(bench: Bench) -> None:
    """The default model at 2, 32 and 768 columns and on named rows."""
    rows = synthetic_rows(256, seed=1).tolist()
    table = [["realnvp, 32 columns", *_profile(bench, bench.model("realnvp"), rows, explain=True)]]
    for columns in (2, 32, 768):
        rows = synthetic_rows(256, columns, seed=1).tolist()
        cells = _profile(bench, bench.model("auto", columns), rows, explain=True)
        table.append([f"default, {columns} columns", *cells])
    if bench.data:
        normal, folder = pd.read_csv(bench.data / "nsl_kdd" / "normal.csv"), bench.scratch / "kdd"
        trained("auto", normal, device="cpu").save(folder)
        cells = _profile(bench, folder, normal[:256].to_dict("records"), explain=True)
        table.append(["default, named NSL-KDD rows", *cells])
    print_table("Other models and settings", ["model", *HEADER, "/explain, median ms"], table)
