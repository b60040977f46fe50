"""flowgauge beside its peers on one device. All take inputs in host memory and return results there."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import flowgauge
from benchmarks.gpu.models import Saved
from benchmarks.in_process import peer_call, race
from benchmarks.patchcore import PatchCore
from benchmarks.peers import COLUMNS, HIDDEN, LAYERS, Peer, zuko_peer
from benchmarks.synthetic import synthetic_rows, trained
from benchmarks.text_peer import Neighbours
from flowgauge import FlowDetector

type Calls = dict[str, Callable[[], object]]
HEADER = ["case", "peer", "its ms", "flowgauge, ms", "ratio", "after `compile`, ms", "ratio"]


def _row(case: str, peer: str, theirs: float, *ours: float) -> list[str]:
    cells = [cell for own in ours for cell in (f"{1000 * own:,.2f}", f"{theirs / own:.1f}x")]
    return [case, peer, f"{1000 * theirs:,.2f}", *cells, "", ""][: len(HEADER)]


def _raced(case: str, ours: Calls, peers: Calls) -> list[list[str]]:
    """`ours` has the model as loaded, and then perhaps after `compile`."""
    with torch.inference_mode():
        times = race(ours | peers, rounds=3, seconds=0.1)
    return [_row(case, name, times[name], *(times[own] for own in ours)) for name in peers]


def _loaded(folder: Path, device: str, compiles: bool = True) -> dict[str, FlowDetector]:
    compiled = {"compiled": flowgauge.load(folder, device=device).compile()} if compiles else {}
    return {"as loaded": flowgauge.load(folder, device=device)} | compiled


def flows(scratch: Path, device: str) -> Iterator[list[str]]:
    sizes = (1, 256, 65_536) if device == "cuda" else (1, 256)
    rows = synthetic_rows(max(*sizes, 4096)).astype(np.float32)
    for arch in ("realnvp", "spline"):
        detector = trained(arch, rows[:4096], device=device, layers=LAYERS, hidden=HIDDEN)
        compiles = arch == "realnvp"  # compiling the splines too would take minutes
        ours = _loaded(detector.save(scratch / arch), device, compiles)
        peers = {"zuko": (zuko := zuko_peer(arch, COLUMNS, device))}
        if compiles:
            compiled = partial(torch.compile, backend="inductor" if device == "cuda" else "eager")
            peers["zuko, compiled"] = Peer(zuko.module, compiled(zuko.log_prob), compiled(zuko.sample))
        for method, count in product(("log_prob", "sample"), sizes):
            given = rows[:count] if method == "log_prob" else count
            yield from _raced(
                f"{arch}, {method}, {count:,} rows",
                {name: partial(getattr(own, method), given) for name, own in ours.items()},
                {
                    name: partial(peer_call, peer, method, rows[:count], device)
                    for name, peer in peers.items()
                },
            )


def default_model(model: Saved, device: str) -> Iterator[list[str]]:
    ours = _loaded(model.folder, device)
    known = torch.tensor(model.training, dtype=torch.float32, device=device)

    def knn(rows: np.ndarray) -> np.ndarray:
        parts = torch.from_numpy(rows).to(device).split(16_384)
        return (
            torch.cat([torch.cdist(part, known).topk(5, largest=False)[0].mean(1) for part in parts])
            .cpu()
            .numpy()
        )

    for count in (4096, 65_536) if device == "cuda" else (4096,):
        rows = synthetic_rows(count, seed=1).astype(np.float32)
        yield from _raced(
            f"default, p_value, {count:,} rows",
            {name: partial(own.p_value, rows) for name, own in ours.items()},
            {"torch kNN": partial(knn, rows)},
        )


def encoders(models: dict[str, Saved], device: str) -> Iterator[list[str]]:
    text, defects = models["text"], models["defects"]
    ours, peer = flowgauge.load(text.folder, device=device), Neighbours(text.backbone, text.training, device)
    texts = [" ".join(text.training[at : at + 1 + at % 3]) for at in range(1024)]  # of 6 to 18 words
    peers = {"sentence-transformers": partial(peer.distances, texts, 256)}
    yield from _raced("1,024 texts", {"": partial(ours.p_value, texts)}, peers)

    files = [defects.folder.with_name(f"{number}.png") for number in range(32 if device == "cuda" else 1)]
    for file, pixels in zip(files, defects.fresh, strict=False):
        Image.fromarray(pixels).save(file)
    ours, patchcore = flowgauge.load(defects.folder, device=device), PatchCore(len(defects.training), device)
    peers = {"PatchCore": partial(patchcore, files)}
    yield from _raced(f"heat maps, {len(files)} at once", {"": partial(ours.judge, files, maps=True)}, peers)


def training(device: str) -> list[str]:
    rows = synthetic_rows(1_000_000 if device == "cuda" else 2000, 50)
    fits = (FlowDetector(random_state=0, device=each).fit for each in ("cpu", device))
    seconds = (timeit.timeit(partial(fit, rows), number=1) for fit in fits)
    return _row(f"training, {len(rows):,} rows", "the CPU", *seconds)
