"""HTTP benchmarks, on Linux with wrk and the `bench` extra: `python -m benchmarks.http [PART...]`.

The server is pinned to one core and wrk to another. Figures are medians over alternating rounds.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.http import against_peers, default_model, on_its_own
from benchmarks.http.harness import Bench

PARTS = {
    "realnvp": partial(against_peers.compare, arch="realnvp"),
    "spline": partial(against_peers.compare, arch="spline"),
    "default": default_model.against_knn,
    "explain": default_model.explain,
    "bulk": on_its_own.bulk,
    "shortcut": on_its_own.shortcut,
    "shadow": on_its_own.shadow,
    "workers": on_its_own.workers,
    "wide": on_its_own.wide,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all if none is given")
    parser.add_argument("--data", type=Path, help="a folder with nsl_kdd/ and tables/, to time real rows")
    parser.add_argument("--against", type=Path, help="another checkout, to compare /explain with")
    parser.add_argument("--device", default="cpu", help="cpu or cuda, for every server")
    parser.add_argument("--seconds", type=int, default=1, help="length of one wrk run")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    with tempfile.TemporaryDirectory(prefix="flowgauge-bench-") as scratch:
        bench = Bench(
            Path(scratch),
            arguments.seconds,
            arguments.rounds,
            arguments.data,
            arguments.device,
            arguments.against,
        )
        for part in arguments.parts or PARTS:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
