"""Check and time every kind of model on a GPU: `python -m benchmarks.gpu`, which `make gpu` runs.

It needs no network and no data: the inputs are made up, and the encoders have the default ones' shapes with
random weights. `--device cpu` runs the same steps at small sizes, which tests the script and not the speed.
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.gpu import checks, races
from benchmarks.gpu.models import train_every_kind
from benchmarks.http.harness import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    device, started = parser.parse_args().device, time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        models = train_every_kind(Path(scratch), device)
        header = ["kind", "engine", "the CPU's verdicts", "the same over HTTP"]
        print_table("Every kind", header, checks.verdicts(models, device))
        header = ["swaps", "requests", "errors", "MB after 10 swaps", "MB at the end"]
        print_table("Swaps under load, with two models served", header, [checks.swaps(models, device)])
        rows = [
            *races.flows(Path(scratch), device),
            *races.default_model(models["table"], device),
            *races.encoders(models, device),
            races.training(device),
        ]
    print_table("Speed", races.HEADER, rows)
    print(f"\nAll of that took {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    main()
