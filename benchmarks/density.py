"""Held-out likelihood and training time: `python -m benchmarks.density moons|tables|training [--data DIR]`.

zuko gets the same rows to fit and to stop on, standardised, with Adam at the better of two learning rates.
"""

import argparse
import copy
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import make_moons

from benchmarks.peers import HIDDEN, LAYERS, zuko_flow
from benchmarks.synthetic import synthetic_rows
from flowgauge import FlowDetector
from flowgauge.models.families import NAMES
from flowgauge.training.split import split_rows, validation_size

TABLES = ("magic.gamma", "Wilt", "Waveform", "pendigits", "PageBlocks")
COMPARED = ("realnvp", "maf", "spline")
LEARNING_RATES = (1e-3, 3e-3)
PATIENCE, MAX_EPOCHS = 10, 200


def moons(options: argparse.Namespace) -> None:
    training, test = (make_moons(10_000, noise=0.08, random_state=seed)[0] for seed in (0, 1))
    xs, ys = np.linspace(-3, 4, 500), np.linspace(-3, 3.5, 500)
    grid = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    print("| flow | held-out negative log-likelihood | integral |\n|---|---|---|")
    for arch in options.archs or NAMES:
        detector = FlowDetector(arch, random_state=0, device=options.device).fit(training)
        integral = np.exp(detector.log_prob(grid)).sum() * (xs[1] - xs[0]) * (ys[1] - ys[0])
        print(f"| {arch} | {-detector.log_prob(test).mean():.3f} | {integral:.4f} |", flush=True)


def real_table(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Normal rows with a little noise, so that neither side can gain from ties."""
    data, random = np.load(folder / "tables" / f"{name}.npz"), np.random.default_rng(0)
    rows = random.permutation(data["X"][data["y"] == 0])[:12_500].astype(np.float64)
    rows = (rows - rows.mean(0)) / rows.std(0) + 0.02 * random.normal(size=rows.shape)
    return rows[len(rows) // 5 :], rows[: len(rows) // 5]


def fit_ours(
    arch: str, rows: np.ndarray, device: str, epochs: int | None = None
) -> tuple[FlowDetector, float]:
    """The whole of `fit` is timed: reading the columns, training and calibration."""
    start = time.perf_counter()
    size = {"layers": LAYERS, "hidden": HIDDEN, "epochs": epochs}
    return FlowDetector(arch, random_state=0, device=device, **size).fit(rows), time.perf_counter() - start


def fit_zuko(
    arch: str, rows: np.ndarray, test: np.ndarray, device: str, rate: float, seconds: float | None
) -> tuple[float, float]:
    """The test likelihood of its best epoch, and when that ended. Stops at `seconds`, or on a plateau."""
    rows = rows[split_rows(len(rows), None, 0).fitting]
    mean, deviation = rows.mean(0), rows.std(0)
    scaled, test_rows = (
        torch.tensor((part - mean) / deviation, device=device).float() for part in (rows, test)
    )
    validation, training = scaled.tensor_split([validation_size(len(rows))])
    torch.manual_seed(0)
    flow = zuko_flow(arch, rows.shape[1]).to(device)
    optimiser = torch.optim.Adam(flow.parameters(), rate, fused=True)
    best, best_epoch, best_time, weights = -np.inf, 0, 0.0, flow.state_dict()
    start = time.perf_counter()
    for epoch in range(MAX_EPOCHS if seconds is None else 10**6):
        for batch in training[torch.randperm(len(training), device=device)].split(256):
            optimiser.zero_grad()
            (-flow().log_prob(batch).mean()).backward()
            optimiser.step()
        with torch.no_grad():
            likelihood = float(flow().log_prob(validation).mean())
        elapsed = time.perf_counter() - start
        if likelihood > best:
            best, best_epoch, best_time, weights = (
                likelihood,
                epoch,
                elapsed,
                copy.deepcopy(flow.state_dict()),
            )
        if epoch - best_epoch >= PATIENCE if seconds is None else elapsed >= seconds:
            break
    flow.load_state_dict(weights)
    with torch.no_grad():
        return float(flow().log_prob(test_rows).mean()) - np.log(deviation).sum(), best_time


def tables(options: argparse.Namespace) -> None:
    print("| table | flow | seconds each | flowgauge | zuko |\n|---|---|---|---|---|")
    for name in TABLES:
        rows, test = real_table(options.data, name)
        for arch in options.archs or COMPARED:
            detector, seconds = fit_ours(arch, rows, options.device)
            theirs = max(
                fit_zuko(arch, rows, test, options.device, rate, seconds)[0] for rate in LEARNING_RATES
            )
            print(
                f"| {name} | {arch} | {seconds:.1f} | {detector.log_prob(test).mean():.2f} | {theirs:.2f} |",
                flush=True,
            )


def training(options: argparse.Namespace) -> None:
    """The time to zuko's final likelihood. Its clock stops at its best epoch, before any waiting."""
    sets = {"synthetic, 32 columns": np.split(synthetic_rows(12_500), [10_000])}
    if options.data:
        sets |= {name: real_table(options.data, name) for name in ("magic.gamma", "pendigits")}
    print("| table | flow | zuko's likelihood | zuko, s | flowgauge, s | ratio |\n|---|---|---|---|---|---|")
    for name, (rows, test) in sets.items():
        for arch in options.archs or COMPARED:
            (
                fit_ours(arch, rows, options.device, 1),
                fit_zuko(arch, rows, test, options.device, 1e-3, 0),
            )  # warm up
            goal, theirs = max(
                fit_zuko(arch, rows, test, options.device, rate, None) for rate in LEARNING_RATES
            )
            cells = "not reached |"
            for epochs in (*range(1, 13), 14, 16, 20, 24, 32, 48, 64):
                detector, seconds = fit_ours(arch, rows, options.device, epochs)
                if detector.log_prob(test).mean() >= goal:
                    cells = f"{seconds:.2f} | {theirs / seconds:.1f}x"
                    break
            print(f"| {name} | {arch} | {goal:.2f} | {theirs:.2f} | {cells} |", flush=True)


def main() -> None:
    parts = {"moons": moons, "tables": tables, "training": training}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("archs", nargs="*")
    parser.add_argument("--data", type=Path, help="a folder whose tables/ holds ADBench's .npz files")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.part == "tables" and options.data is None:
        parser.error("tables needs --data")
    parts[options.part](options)


if __name__ == "__main__":
    main()
