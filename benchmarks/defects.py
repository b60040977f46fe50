"""Detection, training time and speed of `--kind defects`.

    python -m benchmarks.defects train path/to/tiles model [--images 200]
    python -m benchmarks.defects detect path/to/tiles model
    python -m benchmarks.defects speed path/to/tiles model

A set is a folder with train/, test/normal/ and test/anomaly/, and perhaps masks/.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import flowgauge
from benchmarks.patchcore import PatchCore
from flowgauge.models.host import usable_cores
from flowgauge.models.model import Model
from flowgauge.training.offline.evaluate import evaluate_file

RUN = 12  # images in a row that go to one half, so that most exposures of a tile stay together


def link(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for file in files:
        (folder / file.name).symlink_to(file.resolve())


def train(data: Path, model: Path, images: int | None) -> None:
    """The whole command, from its start to the saved version."""
    with tempfile.TemporaryDirectory() as scratch:
        link(files := sorted((data / "train").iterdir())[:images], folder := Path(scratch, "train"))
        started = time.perf_counter()
        command = sys.executable, "-m", "flowgauge", "train", folder, "--kind", "defects", "--out", model
        subprocess.run(command, check=True)
    print(f"trained on {len(files)} images in {time.perf_counter() - started:.0f} s")


def detect(data: Path, model: Path, half: int | None) -> None:
    """Half 0 of the tiles' test images chose the model's constants, and half 1 played no part."""
    with tempfile.TemporaryDirectory() as scratch:
        for label in ("normal", "anomaly"):
            files = sorted((data / "test" / label).iterdir())
            if half is not None:
                files.sort(key=lambda file: int(re.findall(r"\d+", file.stem)[-1]))
                files = [file for at, file in enumerate(files) if at // RUN % 2 == half]
            link(files, Path(scratch, label))
        masks = data / "masks" if (data / "masks").is_dir() else None
        figures = evaluate_file(Model.load(model), Path(scratch), "folder", masks=masks).figures
    print(", ".join(f"{name} {value:.4g}" for name, value in figures.items()))


def speed(data: Path, model: Path, images: int | None) -> None:
    """From files to heat maps, on all cores. PatchCore's memory suits as many training images."""
    torch.set_num_threads(usable_cores())
    files = sorted((data / "test").glob("*/*"))
    files = [files[at] for at in np.random.default_rng(0).permutation(len(files))[: images or 16]]
    detector = flowgauge.load(model, device="cpu")
    patchcore = PatchCore(detector.model_.manifest["training"]["rows"])
    rates = {}
    for name, run in {
        "flowgauge": lambda some: detector.judge(some, maps=True),
        "PatchCore": patchcore,
    }.items():
        run(files[:2])
        started = time.perf_counter()
        run(files)
        rates[name] = len(files) / (time.perf_counter() - started)
        print(f"{name}: {rates[name]:.2f} images a second")
    print(f"{rates['flowgauge'] / rates['PatchCore']:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["train", "detect", "speed"])
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--images", type=int, help="how many to train on, or to time")
    parser.add_argument("--half", type=int, choices=[0, 1], help="detect on one half of the test images")
    arguments = parser.parse_args()
    if arguments.task == "detect":
        detect(arguments.data, arguments.model, arguments.half)
    else:
        {"train": train, "speed": speed}[arguments.task](arguments.data, arguments.model, arguments.images)


if __name__ == "__main__":
    main()
