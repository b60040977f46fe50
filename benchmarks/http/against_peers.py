"""flowgauge against stock BentoML, mosec and LitServe around zuko, and mosec around our own flow.pt."""

import contextlib
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.http.harness import Bench, Figures, Load, medians, paused, print_table
from benchmarks.http.peer_flows import PeerFlow
from benchmarks.synthetic import synthetic_rows
from flowgauge.models import store
from flowgauge.models.model import Model
from tests.serving import Server

OURS, STOCK, OUR_FILE = "flowgauge", "BentoML + zuko", "mosec + our flow.pt"
ZUKO_PEERS = {STOCK: "bentoml", "mosec + zuko": "mosec", "LitServe + zuko": "litserve"}
LATENCY, THROUGHPUT = "1 client, median ms", "64 clients, req/s"
LARGE, SAMPLE = "256-row requests, req/s", "/sample, 64 clients, req/s"


def _loads(name: str) -> dict[str, Load]:
    """A peer's batching only costs it time with one client or large requests, so there it is off."""
    alone = "/log_prob" if name == OURS else "/log_prob_alone"
    one_row, many_rows = ({"inputs": synthetic_rows(count, seed=1).tolist()} for count in (1, 256))
    loads = {LATENCY: Load(alone, one_row, 1), THROUGHPUT: Load("/log_prob", one_row, 64)}
    loads[LARGE] = Load(alone, many_rows, 4)
    if name != OUR_FILE:  # BentoML batches a list only
        loads[SAMPLE] = Load("/sample", {"n": [1] if name == STOCK else 1}, 64)
    return loads


def _check_answers(servers: dict[str, Server], arch: str, folder: Path) -> None:
    rows = synthetic_rows(8, seed=2)
    ours, zukos = Model.load(folder, device="cpu").evaluate(rows)[0], PeerFlow(arch, "cpu").log_prob(rows)
    for name, server in servers.items():
        for path in {load.path for load in _loads(name).values()} - {"/sample"}:
            reply = server.post(path, inputs=rows.tolist())
            found = reply if name == STOCK else reply["log_prob"]
            wanted = zukos if name in ZUKO_PEERS else ours
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-3, err_msg=name)


def compare(bench: Bench, arch: str) -> None:
    folder = bench.model(arch)
    runs: dict[str, dict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as stack:
        servers = {OURS: stack.enter_context(bench.flowgauge(folder))}
        peers = {name: (kind, arch) for name, kind in ZUKO_PEERS.items()}
        peers[OUR_FILE] = "mosec", str(store.version_path(folder, 1) / store.SCRIPT)
        for name, (kind, source) in peers.items():
            if find_spec(kind):
                servers[name] = stack.enter_context(bench.peer(kind, source))
            else:
                print(f"\n{name} is left out: {kind} is not installed.")
        _check_answers(servers, arch, folder)
        for round_number in range(bench.rounds):
            for name, server in servers.items():
                with paused([other for other in servers.values() if other is not server]):
                    for case, load in _loads(name).items():
                        if round_number == 0 and load.clients == 64:
                            bench.run(server, load, seconds=1)  # adaptive batchers need time to settle
                        runs[name][case].append(bench.run(server, load))
    _report(arch, {name: {case: medians(r) for case, r in cases.items()} for name, cases in runs.items()})


def _report(arch: str, figures: dict[str, dict[str, Figures]]) -> None:
    cases = [LATENCY, THROUGHPUT, LARGE, SAMPLE]
    rows = []
    for name, own in figures.items():
        rates = [f"{own[case].rate:,.0f}" if case in own else "" for case in cases[1:]]
        tail = f"{own[THROUGHPUT].median_ms:.2f} / {own[THROUGHPUT].p99_ms:.2f}"
        rows.append(
            [name, f"{own[LATENCY].median_ms:.3f}", *rates, tail, str(sum(f.errors for f in own.values()))]
        )

    def speed(name: str, case: str) -> float:
        return 1 / figures[name][case].median_ms if case == LATENCY else figures[name][case].rate

    for label, names in (
        ("the fastest zuko peer", ZUKO_PEERS.keys() & figures.keys()),
        ("stock BentoML", [STOCK]),
    ):
        ratios = [speed(OURS, case) / max(speed(name, case) for name in names) for case in cases]
        rows.append([f"**flowgauge against {label}**", *(f"**{ratio:.1f}x**" for ratio in ratios), "", ""])
    print_table(f"{arch}, against peers", ["server", *cases, "64 clients, median / p99 ms", "errors"], rows)
