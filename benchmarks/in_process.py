"""`log_prob` and `sample` through the Python API, against the peers: `python -m benchmarks.in_process`.

Everyone takes float32 rows in host memory and returns results there. Figures are medians over rounds that
alternate between the contenders. On the CPU, pin the run to one core with `taskset -c 0`.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import flowgauge
from benchmarks.peers import COLUMNS, HIDDEN, LAYERS, PEERS, Peer
from benchmarks.synthetic import synthetic_rows, trained
from flowgauge.models.engines import onnx_runtime
from flowgauge.models.families import NAMES
from flowgauge.models.host import usable_cores


def race(calls: dict[str, Callable[[], object]], rounds: int, seconds: float) -> dict[str, float]:
    """Each call's median time."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            samples, deadline = [], time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline or not samples:
                call()
                samples.append(time.perf_counter() - start)
            times[name].append(statistics.median(samples))
    return {name: statistics.median(values) for name, values in times.items()}


def peer_call(peer: Peer, method: str, rows: np.ndarray, device: str) -> np.ndarray:
    result = (
        peer.log_prob(torch.from_numpy(rows).to(device)) if method == "log_prob" else peer.sample(len(rows))
    )
    return result.detach().cpu().numpy()


def compare(arch: str, sizes: list[int], options: argparse.Namespace, scratch: Path) -> None:
    rows, device = synthetic_rows(max(*sizes, 4096)).astype(np.float32), options.device
    size = {"hidden": HIDDEN} | ({} if arch in ("planar", "cnf") else {"layers": LAYERS})
    folder = trained(arch, rows[:4096], device=device, **size).save(scratch / arch)
    ours = flowgauge.load(folder, device=device)
    reference = torch.jit.load(folder / "v1" / "flow.pt").cpu().log_prob(torch.tensor(rows[:4096]).double())
    np.testing.assert_allclose(ours.log_prob(rows[:4096]), reference.detach(), rtol=1e-4, atol=1e-4)

    peers = {name: peer for name in options.peers if (peer := PEERS[name](arch, COLUMNS, device))}
    for peer in peers.values():
        peer.module.eval()
    for method in ("log_prob", "sample"):
        for count in sizes + [1024] * (arch == "maf" and method == "sample" and device == "cpu"):
            batch = rows[:count]
            calls = {name: partial(peer_call, peer, method, batch, device) for name, peer in peers.items()}
            calls["flowgauge"] = (
                partial(ours.log_prob, batch) if method == "log_prob" else partial(ours.sample, count)
            )
            # zuko's continuous flow takes its divergence from autograd.
            with torch.no_grad() if arch == "cnf" else torch.inference_mode():
                times = race(calls, options.rounds, options.seconds)
            own = times.pop("flowgauge")
            engine = ours.model_.engine("evaluate" if method == "log_prob" else method).for_job(count).name
            cells = [arch, method, f"{count:,}", engine, f"{own * 1e6:,.0f}"]
            cells += [f"{times[name] * 1e6:,.0f}" if name in times else "" for name in options.peers]
            print(
                "|",
                " | ".join([*cells, f"{min(times.values()) / own:.1f}x" if times else ""]),
                "|",
                flush=True,
            )


def show_share_of_peak(folder: Path) -> None:
    ours, rows = flowgauge.load(folder, device="cpu"), synthetic_rows(4096).astype(np.float32)
    weights = sum(
        value.numel() for name, value in ours.model_.module.state_dict().items() if "weight" in name
    )
    rate, peak = 2 * weights * len(rows) / race({"": partial(ours.log_prob, rows)}, 3, 0.2)[""], peak_rate()
    print(f"\n{folder.name}, 4,096 rows: {rate / 1e9:.0f} of the core's {peak / 1e9:.0f} GFLOP/s")


def peak_rate() -> float:
    """The best float32 matrix-product rate of torch and ONNX Runtime, in operations a second."""

    class Products(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("matrix", torch.linalg.qr(torch.randn(512, 512))[0].contiguous())

        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
            for _ in range(8):
                x = x @ self.matrix
            return (x,)

    module, x = Products(), torch.randn(480, 512)
    engine = onnx_runtime.OnnxEngine(onnx_runtime.convert(module, "forward", x.numpy()))
    times = race({"torch": partial(module, x), "onnx": partial(engine, x.numpy())}, 3, 0.2)
    return 8 * 2 * 480 * 512 * 512 / min(times.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archs", nargs="*", default=["realnvp", "spline", "maf"], help=", ".join(NAMES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each contender in a round")
    options = parser.parse_args()
    torch.set_num_threads(usable_cores())
    # Once glibc has freed a block this large it keeps smaller ones, which spares the peers their page faults.
    np.ones(30 * 2**20, np.uint8)
    sizes = options.rows or ([1, 64, 4096] if options.device == "cpu" else [1, 256, 65_536])
    titles = ["flow", "call", "rows", "engine", "flowgauge, us", *options.peers, "against the fastest"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for arch in options.archs:
            compare(arch, sizes, options, Path(scratch))
        if options.device == "cpu":
            show_share_of_peak(Path(scratch) / options.archs[0])


if __name__ == "__main__":
    main()
