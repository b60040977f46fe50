"""Models, pinned servers and bounded wrk runs on loopback."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.peers import COLUMNS, HIDDEN, LAYERS
from benchmarks.synthetic import synthetic_rows, trained
from tests.serving import FLOWGAUGE, Server, free_port, launch, serve

ROOT = Path(__file__).resolve().parents[2]
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]


@dataclass
class Figures:
    rate: float  # requests a second
    median_ms: float
    p99_ms: float
    errors: int


@dataclass
class Load:
    path: str
    body: Any  # bytes, or something to send as JSON
    clients: int
    content_type: str = "application/json"


def medians(runs: list[Figures]) -> Figures:
    rate, median_ms, p99_ms, _ = map(statistics.median, zip(*map(astuple, runs), strict=True))
    return Figures(rate, median_ms, p99_ms, sum(run.errors for run in runs))


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)


@dataclass
class Bench:
    scratch: Path
    seconds: int
    rounds: int
    data: Path | None
    device: str = "cpu"
    against: Path | None = None  # another checkout

    def model(self, arch: str, columns: int = COLUMNS) -> Path:
        folder = self.scratch / f"{arch}-{columns}"
        if not folder.exists():
            size = {} if arch == "auto" else {"layers": LAYERS, "hidden": HIDDEN}
            trained(arch, synthetic_rows(4000, columns), device="cpu", **size).save(folder)
        return folder

    def flowgauge(
        self, model: Path, workers: int = 1, **settings: Any
    ) -> contextlib.AbstractContextManager[Server]:
        cores = ",".join(map(str, CORES[:workers]))
        command = ["taskset", "-c", cores, *FLOWGAUGE, "serve", model]
        return serve(command=command, workers=workers, device=self.device, **settings)

    @contextlib.contextmanager
    def peer(self, name: str, source: str, columns: int = COLUMNS) -> Iterator[Server]:
        port, python = free_port(), [sys.executable, "-m"]
        bentoml = ["bentoml", "serve", "benchmarks.http.peer_bentoml:Peer", "--host", "127.0.0.1"]
        mosec = ["benchmarks.http.peer_mosec", "--address", "127.0.0.1", "--timeout", "60000"]
        command = {
            "bentoml": [*bentoml, "--port", port],
            "mosec": [*mosec, "--log-level", "error", "--port", port],
            "litserve": ["benchmarks.http.peer_litserve", port],
        }[name]
        variables = {
            "PEER_SOURCE": source,
            "PEER_DEVICE": self.device,
            "OMP_NUM_THREADS": "1",
            "BENTOML_DO_NOT_TRACK": "true",
            "BENTOML_HOME": str(self.scratch / "bentoml"),
        }
        pinned = ["taskset", "-c", SERVER_CORE, *python, *command]
        with launch(pinned, port=port, cwd=ROOT, env=variables) as server:
            body = {"inputs": synthetic_rows(1, columns).tolist()}
            for path in ("/log_prob", "/log_prob_alone"):
                server.wait_until(lambda path=path: server.client.post(path, json=body).status_code == 200)
            yield server

    @contextlib.contextmanager
    def start_wrk(self, server: Server, load: Load, seconds: int) -> Iterator[subprocess.Popen]:
        with tempfile.NamedTemporaryFile(dir=self.scratch) as body:
            body.write(load.body if isinstance(load.body, bytes) else json.dumps(load.body).encode())
            body.flush()
            options = ["-t1", f"-c{load.clients}", f"-d{seconds}s", "--timeout", "30s"]
            script = ["-s", Path(__file__).with_name("post.lua"), server.url + load.path]
            command = [
                "taskset",
                "-c",
                CLIENT_CORE,
                "wrk",
                *options,
                *script,
                "--",
                body.name,
                load.content_type,
            ]
            with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as wrk:
                yield wrk

    def run(self, server: Server, load: Load, seconds: int | None = None) -> Figures:
        with self.start_wrk(server, load, seconds or self.seconds) as wrk:
            output, _ = wrk.communicate()
        # Wait behind any requests that wrk left in the queue, so that they do not spill into the next run.
        content = load.body if isinstance(load.body, bytes) else json.dumps(load.body)
        server.client.post(load.path, content=content, headers={"content-type": load.content_type})
        return Figures(**json.loads(output.splitlines()[-1]))

    def measure(self, server: Server, load: Load) -> Figures:
        return medians([self.run(server, load) for _ in range(self.rounds)])


@contextlib.contextmanager
def paused(servers: list[Server]) -> Iterator[None]:
    """Some servers poll while idle, which would take time from the one being measured."""
    roots = [psutil.Process(server.process.pid) for server in servers]
    processes = [process for root in roots for process in (root, *root.children(recursive=True))]
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()
