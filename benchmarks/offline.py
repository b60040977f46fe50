"""Wall time and peak memory of whole commands: `python -m benchmarks.offline [DATA_FOLDER]`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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


def measure(arguments: list[str], folder: str) -> tuple[float, float]:
    """Seconds and gigabytes."""
    command, start = [sys.executable, "-m", "flowgauge", *arguments], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder with nsl_kdd/normal.csv")
    parser.add_argument("--only", default="", help="run the commands whose titles hold this")
    options = parser.parse_args()
    commands = {title: command.split() for title, command in COMMANDS.items()}
    if options.data:
        commands["train, NSL-KDD"] = [
            "train",
            str(options.data.resolve() / "nsl_kdd" / "normal.csv"),
            "--out",
            "kdd",
        ]
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        subprocess.run([sys.executable, "-c", MAKE_FILES], cwd=folder, env=variables, check=True)
        print("| command | seconds | peak memory, GB |\n|---|---|---|")
        for title, arguments in commands.items():
            if options.only in title:
                print("| {} | {:.2f} | {:.2f} |".format(title, *measure(arguments, folder)), flush=True)


if __name__ == "__main__":
    main()
