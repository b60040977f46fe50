"""Wall time and peak memory of whole commands: `python -m benchmarks.offline [DATA_FOLDER]`."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Files are made in another process: a child's peak memory starts from its parent's.
MAKE_FILES = """
import numpy as np, pandas as pd, pyarrow as pa, pyarrow.csv
from benchmarks.synthetic import synthetic_rows

def write(name, count, columns):
    table = pd.DataFrame(synthetic_rows(count, columns)).add_prefix("x")
    pa.csv.write_csv(pa.Table.from_pandas(table), f"{name}.csv")

write("10k", 10_000, 50), write("100k", 100_000, 50), write("1m", 1_000_000, 50)
write("narrow", 10_000, 2), write("wide", 10_000, 768), write("small", 300, 10)
np.save("images.npy", np.random.default_rng(0).integers(0, 256, (1000, 112, 112, 3), dtype=np.uint8))
"""
COMMANDS = {
    "`--help`": "--help",
    "train, 300 x 10 (cross-fitted)": "train small.csv --out small",
    "train, 10,000 x 2": "train narrow.csv --out narrow",
    "train, 10,000 x 50": "train 10k.csv --out usual",
    "train, 10,000 x 768": "train wide.csv --out wide",
    "train, 1,000,000 x 50": "train 1m.csv --out large",
    "train, 1,000 images": "train images.npy --out images",
    "score, 100,000 x 50": "score usual 100k.csv --out scores.csv",
    "score, 1,000,000 x 50": "score usual 1m.csv --out scores.csv",
    "score, 10,000 x 768": "score wide wide.csv --out scores.csv",
    "score, 1,000 images": "score images images.npy --out scores.csv",
    "score `--explain`, 10,000 x 50": "score usual 10k.csv --explain --out scores.csv",
    "drift, 100,000 x 50": "drift usual 100k.csv",
    "sample, 100,000 x 50": "sample usual -n 100000 --out samples.csv",
}


def measure(command: str, checkout: Path, folder: Path) -> tuple[float, float]:
    """Seconds and gigabytes, with the flowgauge in `checkout`. A model that it needs is trained first."""
    name, model, *_ = *shlex.split(command), ""
    if name != "train" and model and not (folder / model).exists():
        measure(next(line for line in COMMANDS.values() if line.endswith(f"--out {model}")), checkout, folder)
    program, variables = [sys.executable, "-m", "flowgauge"], os.environ | {"PYTHONPATH": str(checkout)}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            program + shlex.split(command), cwd=folder, env=variables, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder with nsl_kdd/normal.csv")
    parser.add_argument("--only", default="", help="run the commands whose titles hold this")
    parser.add_argument("--against", type=Path, help="another checkout to time, on models of its own")
    options = parser.parse_args()
    commands = dict(COMMANDS)
    if options.data:
        normal = options.data.resolve() / "nsl_kdd" / "normal.csv"
        commands["train, NSL-KDD"] = f"train {shlex.quote(str(normal))} --out kdd"
    with tempfile.TemporaryDirectory() as scratch:
        own, other = Path(scratch, "own"), Path(scratch, "other")
        own.mkdir()
        variables = os.environ | {"PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-c", MAKE_FILES], cwd=own, env=variables, check=True)
        sides, titles = [(ROOT, own)], ["command", "seconds", "peak memory, GB"]
        if options.against:
            sides.append((options.against.resolve(), shutil.copytree(own, other, copy_function=os.link)))
            titles += ["the other's seconds", "GB"]
        print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
        for title, command in commands.items():
            if options.only in title:
                figures = [f"{figure:.2f}" for side in sides for figure in measure(command, *side)]
                print(f"| {title} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
