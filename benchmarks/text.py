"""Out-of-scope texts against sentence-transformers with cosine neighbours: detection, and texts a second.

python -m benchmarks.text DATA SCRATCH accuracy [--classes intent] [--sets NAME...]
python -m benchmarks.text DATA SCRATCH in-process | http [--sets NAME]

DATA has a folder for each set, with train.csv (text) and test.csv (text, anomaly). SCRATCH keeps the models
and the peer's embeddings between runs. Timings are of one core.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import flowgauge
from benchmarks.http.harness import ROOT, SERVER_CORE, Bench, Load, paused, print_table
from benchmarks.text_peer import Neighbours
from flowgauge.models.text.backbone import DEFAULT_BACKBONE
from tests.serving import Server, free_port, launch

TIMED_TEXTS, ROUNDS = 512, 3


class TextSet:
    def __init__(self, folder: Path, scratch: Path, backbone: str) -> None:
        self.folder, self.backbone = folder, backbone
        self.scratch = scratch / Path(backbone).name / folder.name
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.train, self.test = (
            pd.read_csv(folder / f"{part}.csv", keep_default_na=False) for part in ("train", "test")
        )
        self.shuffled = self.test["text"].sample(frac=1, random_state=0).tolist()

    def model(self, classes: str | None = None) -> Path:
        if not (folder := self.scratch / (classes or "text")).exists():
            rows = self.train[["text", classes]] if classes else self.train["text"].tolist()
            flowgauge.FlowDetector(random_state=0, backbone=self.backbone, classes=classes).fit(rows).save(
                folder
            )
        return folder

    def references(self) -> Path:
        if not (path := self.scratch / "references.npy").exists():
            np.save(path, Neighbours(self.backbone, self.train["text"].tolist()).references.numpy())
        return path

    def peer(self) -> Neighbours:
        return Neighbours(self.backbone, np.load(self.references()))


def accuracy(data: TextSet, classes: str | None) -> None:
    texts, is_anomaly = data.test["text"].tolist(), data.test["anomaly"].to_numpy(bool)

    def figures(scores: np.ndarray) -> list[str]:
        caught = np.mean(scores[is_anomaly] > np.quantile(scores[~is_anomaly], 0.99))
        return [f"{100 * roc_auc_score(is_anomaly, scores):.1f}", f"{caught:.1%}"]

    ours = flowgauge.load(data.model(classes)).judge(texts)
    flagged = [f"{ours['is_ood'][part].mean():.2%}" for part in (~is_anomaly, is_anomaly)]
    rows = [
        [
            f"flowgauge --classes {classes}" if classes else "flowgauge",
            *figures(ours["score"].to_numpy()),
            *flagged,
        ]
    ]
    if not classes:
        distances = data.peer().distances(texts)
        rows += [[f"cosine {k}-NN", *figures(distances[:, :k].mean(1)), "", ""] for k in (1, 5)]
    print_table(data.folder.name, ["", "AUROC", "caught at 1%", "normal flagged", "anomalies flagged"], rows)


def in_process(data: TextSet) -> None:
    os.sched_setaffinity(0, [SERVER_CORE])
    ours, peer, texts = flowgauge.load(data.model()), data.peer(), data.shuffled[:TIMED_TEXTS]
    cases: dict[str, tuple[int, list[Callable[[], object]]]] = {
        f"{len(texts)} texts a call": (
            len(texts),
            [
                lambda: ours.p_value(texts),
                lambda: peer.distances(texts, 32),
                lambda: peer.distances(texts, 64),
            ],
        ),
        "one text a call": (
            64,
            [
                lambda: [ours.p_value([text]) for text in texts[:64]],
                lambda: [peer.distances([text]) for text in texts[:64]],
            ],
        ),
    }
    ours.p_value(texts[:8])
    rates = {}
    for case, (count, runs) in cases.items():
        own, *others = count / np.median([list(map(_seconds, runs)) for _ in range(ROUNDS)], axis=0)
        rates[case] = own, max(others)
    _report("texts a second in process", rates)


def _seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def over_http(data: TextSet) -> None:
    """Each request holds one text, and they go through the test file."""
    bench, port = Bench(data.scratch, 0, 1, None), free_port()
    bodies = "\n".join(json.dumps({"inputs": [text]}) for text in data.shuffled).encode()
    mosec = [
        "benchmarks.text_peer",
        "--address",
        "127.0.0.1",
        "--port",
        port,
        "--timeout",
        "60000",
        "--log-level",
        "error",
    ]
    variables = {
        "PEER_BACKBONE": data.backbone,
        "PEER_REFERENCES": str(data.references()),
        "OMP_NUM_THREADS": "1",
    }
    with (
        launch(
            ["taskset", "-c", SERVER_CORE, sys.executable, "-m", *mosec], port=port, cwd=ROOT, env=variables
        ) as peer,
        bench.flowgauge(data.model()) as ours,
    ):
        peer.wait_until(lambda: peer.client.post("/log_prob", json={"inputs": ["hello"]}).is_success)

        def rate(server: Server, idle: Server, clients: int, seconds: int) -> float:
            with paused([idle]):
                figures = bench.run(server, Load("/log_prob", bodies, clients, "application/jsonl"), seconds)
                server.post("/log_prob", inputs=["hello"])  # behind what is left in the queue
            assert not figures.errors
            return figures.rate

        cases = {"64 clients": (64, 12), "1 client": (1, 3)}
        rates = {case: (rate(ours, peer, *load), rate(peer, ours, *load)) for case, load in cases.items()}
    _report("texts a second over HTTP", rates)


def _report(title: str, rates: dict[str, tuple[float, float]]) -> None:
    rows = [[case, f"{own:.0f}", f"{peer:.0f}", f"{own / peer:.1f}x"] for case, (own, peer) in rates.items()]
    print_table(title, ["", "flowgauge", "peer", "ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("measure", choices=["accuracy", "in-process", "http"])
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--classes")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    arguments = parser.parse_args()
    for name in arguments.sets or sorted(path.parent.name for path in arguments.data.glob("*/train.csv")):
        text_set = TextSet(arguments.data / name, arguments.scratch, arguments.backbone)
        if arguments.measure == "accuracy":
            accuracy(text_set, arguments.classes)
        else:
            (over_http if arguments.measure == "http" else in_process)(text_set)
