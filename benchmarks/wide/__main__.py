"""Every kind through Python, the command line and HTTP, beside the peer that a user would pick.

    python -m benchmarks.wide DATA [KIND...]

Each gets one real input and many, on all cores and with one caller. DATA is as for `benchmarks.accuracy`.
"""

import argparse
import base64
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import flowgauge
from benchmarks.http.harness import ROOT
from benchmarks.in_process import race
from benchmarks.wide import peers
from tests.serving import FLOWGAUGE, Server, free_port, launch, serve


class Case(NamedTuple):
    peer: type
    training: Any
    fresh: Any
    options: dict[str, Any]


def cases(data: Path) -> dict[str, Case]:
    adult = pd.read_csv(data / "adult" / "adult.csv", skipinitialspace=True)
    pump = pd.read_csv(data / "series" / "skab_normal.csv")
    texts = (
        pd.read_csv(data / "text" / "banking77" / "train.csv")["text"].dropna().sample(2500, random_state=0)
    )
    lines = texts.str.split().str.join(" ").tolist()
    bottles = sorted((data / "defects" / "bottle" / "train").iterdir())
    return {
        "table": Case(peers.TableKnn, adult[:10_000], adult[-10_000:], {}),
        "series": Case(peers.SeriesKnn, pump[:6000], pump[6000:9000], {"time": "time"}),
        "text": Case(peers.TextKnn, lines[500:], lines[:500], {}),
        "image": Case(peers.ImageKnn, bottles[32:132], bottles[:32], {}),
        "defects": Case(peers.Patches, bottles[32:132], bottles[:8], {"kind": "defects"}),
    }


def write(inputs: Any, stem: Path) -> Path:
    if isinstance(inputs, pd.DataFrame):
        inputs.to_csv(path := stem.with_suffix(".csv"), index=False)
    elif isinstance(inputs[0], str):
        (path := stem.with_suffix(".txt")).write_text("\n".join(inputs))
    else:
        (path := stem).mkdir()
        for file in inputs:
            shutil.copy(file, path)
    return path


def as_json(inputs: Any) -> list[Any]:
    if isinstance(inputs, pd.DataFrame):
        return inputs.to_dict("records")
    return [
        each if isinstance(each, str) else base64.b64encode(each.read_bytes()).decode() for each in inputs
    ]


def post(server: Server, body: str) -> None:
    server.client.post(
        "/log_prob", content=body, headers={"content-type": "application/json"}
    ).raise_for_status()


def measure(case: Case, scratch: Path) -> Iterator[tuple[str, int, dict[str, float]]]:
    """The interface, the number of inputs, and each side's seconds."""
    folder = (
        flowgauge.FlowDetector(random_state=0, device="cpu", **case.options)
        .fit(case.training)
        .save(scratch / "model")
    )
    ours, peer = flowgauge.load(folder, device="cpu"), case.peer(case.training)
    (saved := scratch / "peer.pickle").write_bytes(pickle.dumps(peer))
    sizes, past = (1, len(case.fresh)), ours.model_.schema.history_rows
    run = partial(subprocess.run, check=True, capture_output=True, cwd=ROOT)
    for count in sizes:
        inputs = case.fresh[:count]
        yield (
            "Python",
            count,
            race({"ours": partial(ours.judge, inputs), "peer": partial(peer, inputs)}, 1, 0.5),
        )
        path = write(inputs, scratch / f"inputs-{count}")
        commands = {
            "ours": [*FLOWGAUGE, "score", folder, path, "--out", scratch / "scores.csv"],
            "peer": [sys.executable, "-m", "benchmarks.wide.peers", saved, path],
        }
        yield "command", count, race({side: partial(run, words) for side, words in commands.items()}, 1, 0)

    port = free_port()
    mosec = [sys.executable, "-m", "benchmarks.wide.peer_server", "--address", "127.0.0.1", "--port", port]
    mosec += ["--timeout", "60000", "--log-level", "error"]
    with serve(folder) as own, launch(mosec, port=port, cwd=ROOT, env={"PEER_SOURCE": str(saved)}) as other:
        other.wait_until(
            lambda: other.client.post("/log_prob", json={"inputs": as_json(case.fresh[:1])}).is_success
        )
        for count in sizes:
            history = {"history": as_json(case.training[-past:])} if past else {}
            body = json.dumps({"inputs": as_json(case.fresh[:count])} | history)
            yield (
                "HTTP",
                count,
                race({"ours": partial(post, own, body), "peer": partial(post, other, body)}, 1, 0.5),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("kinds", nargs="*", help="all if none is given")
    options = parser.parse_args()
    print("| kind | peer | interface | inputs | flowgauge, ms | the peer's | ratio |\n" + "|---" * 7 + "|")
    for kind, case in cases(options.data).items():
        if kind in (options.kinds or [kind]):
            with tempfile.TemporaryDirectory() as scratch:
                for interface, count, seconds in measure(case, Path(scratch)):
                    ours, peer = (1000 * seconds[side] for side in ("ours", "peer"))
                    cells = f"{interface} | {count:,} | {ours:,.1f} | {peer:,.1f} | {peer / ours:.1f}x"
                    print(f"| {kind} | {case.peer.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
