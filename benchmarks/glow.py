"""Our Glow against normflows' Glow on Fashion-MNIST, at the same size and for the same wall time.

    python -m benchmarks.glow --seconds 600 --device cuda --out samples.png

Both get the same images, batch size, logit transform, schedule of rates, gradient clipping and
choice of the best weights on validation images. Both are tested on the same dequantised held-out images.
Ours trains as `flowgauge train` does, with Muon for its kernels; normflows' with AdamW.
"""

import argparse
import copy
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import normflows as nf
import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.image_sets import FASHION, read_images
from flowgauge.models.engines.devices import choose_device
from flowgauge.models.image.glow import ImageGlow, bits_per_dimension, count_levels
from flowgauge.models.image.pixels import to_png
from flowgauge.models.layers.weights import seeded
from flowgauge.training.image.glow import PixelObjective, dequantise, fit_glow, plan_glow
from flowgauge.training.optim.loop import Plan
from flowgauge.training.optim.optimizer import Optimizer

SIDE = 28
CHECKS = 20
TEMPERATURES = (1.0, 1.0, 0.8, 0.8)  # one row of samples each
SAMPLES_A_ROW = 16


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def held_out_bits(log_density: Callable[[Tensor], Tensor], images: Tensor) -> float:
    values = dequantise(images, torch.Generator(images.device).manual_seed(0))
    with torch.no_grad():
        log_prob = torch.cat([log_density(chunk) for chunk in values.split(256)])
    return bits_per_dimension(float(log_prob.double().mean()), SIDE * SIDE)


def train_ours(glow: ImageGlow, training: Tensor, validation: Tensor, plan: Plan, seconds: float) -> int:
    """The loop counts steps, so a trial finds how many fit. The trial is charged to the time."""
    device = training.device
    start = now(device)
    trial = Optimizer(
        PixelObjective(copy.deepcopy(glow)), {"pixels": training}, plan.batch_rows, 0.0, plan.smoothing
    )
    batch, count = torch.arange(plan.batch_rows, device=device), 0
    trial.step(count, batch, 0.0)
    ready = now(device)
    while not count or now(device) - ready < seconds / 100:
        trial.step(count, batch, 0.0)
        count += 1
    step_seconds = (now(device) - ready) / count
    del trial
    checking = (CHECKS + 1) * len(validation) / plan.batch_rows / 2  # in steps
    left = seconds - (now(device) - start) - (ready - start)
    steps = max(CHECKS, int(left / step_seconds - checking))
    plan = replace(plan, steps=steps, check_every=-(-steps // CHECKS))
    return fit_glow(glow, training, validation, plan, seed=0)[-1][0]


class Peer(nn.Module):
    """normflows' multi-scale Glow, assembled from its own blocks, behind our logit."""

    def __init__(self, ours: ImageGlow, steps: int, hidden: int) -> None:
        super().__init__()
        self.logit, self.to_pixels = ours.logit, ours.to_pixels
        levels = count_levels(SIDE, SIDE)
        bases, flows = [], []
        for level in range(levels, 0, -1):
            channels, side = 2 ** (level + 1), SIDE // 2**level
            blocks = [nf.flows.GlowBlock(channels, hidden) for _ in range(steps)]
            flows.append([*blocks, nf.flows.Squeeze()])
            shape = (channels if level == levels else channels // 2, side, side)
            bases.append(nf.distributions.DiagGaussian(shape))
        merges = [nf.flows.Merge() for _ in range(levels - 1)]
        self.flow = nf.MultiscaleFlow(bases, flows, merges, class_cond=False)

    def log_density(self, values: Tensor) -> Tensor:
        logits, log_det = self.logit(values)
        return self.flow.log_prob(logits.view(-1, 1, SIDE, SIDE), None) + log_det

    def sample(self, count: int, temperature: float) -> Tensor:
        return self.to_pixels(self.flow.sample(count, temperature=temperature)[0].flatten(1))


def train_peer(peer: Peer, training: Tensor, validation: Tensor, plan: Plan, seconds: float) -> int:
    device = training.device
    start = now(device)
    generator = torch.Generator(device).manual_seed(0)
    kernels = [weight for name, weight in peer.named_parameters() if name.endswith("weight")]
    others = [weight for name, weight in peer.named_parameters() if not name.endswith("weight")]
    groups = [{"params": kernels, "weight_decay": plan.weight_decay}, {"params": others, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, 0.0, (plan.smoothing.momentum, plan.smoothing.variance), fused=True)
    best_bits, best, step, checks = float("inf"), copy.deepcopy(peer.state_dict()), 0, 0
    while checks < CHECKS:
        done = (time.perf_counter() - start) / seconds
        if step and done * CHECKS >= checks + 1:
            checks = int(done * CHECKS)
            if (bits := held_out_bits(peer.log_density, validation)) < best_bits:
                best_bits, best = bits, copy.deepcopy(peer.state_dict())
            continue
        schedule = replace(plan, steps=max(1, int((step + 1) / max(done, 1e-9))))
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate_at(step)
        batch = training[torch.randint(len(training), (plan.batch_rows,), generator=generator, device=device)]
        optimiser.zero_grad()
        (-peer.log_density(dequantise(batch, generator)).mean() / SIDE**2).backward()
        if nn.utils.clip_grad_norm_(peer.parameters(), 1.0).isfinite():
            optimiser.step()
        step += 1
    peer.load_state_dict(best)
    return step


def save_grid(path: Path, rows: list[Tensor]) -> None:
    tiles = torch.stack(rows).reshape(len(rows), -1, SIDE, SIDE).cpu().numpy()
    tiles = np.pad(tiles, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=128)
    grid = np.block([list(row) for row in tiles]).repeat(2, 0).repeat(2, 1)
    path.write_bytes(to_png(grid[:, :, None].repeat(3, 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=FASHION, help="an IDX file of 28 x 28 images, gzipped")
    parser.add_argument("--seconds", type=float, default=600, help="for each of the two")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--layers", type=int, default=8, help="steps at each level")
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--peer-rate", type=float, help="a learning rate for normflows, in place of ours")
    parser.add_argument("--test", type=int, default=5000, help="held-out images")
    parser.add_argument("--out", type=Path, default=Path("glow-samples.png"), help="ours above, theirs below")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message="torch.lu is deprecated")

    device = choose_device(arguments.device)
    images = torch.from_numpy(read_images(arguments.data)).flatten(1).to(device)
    test, validation, training = images.tensor_split([arguments.test, arguments.test + 256])
    torch.manual_seed(0)
    with seeded(0):
        glow = ImageGlow((SIDE, SIDE, 1), arguments.layers, arguments.hidden).to(device)
    peer = Peer(glow, arguments.layers, arguments.hidden).to(device)
    plan = plan_glow(glow, len(training), None)

    print(
        f"{len(training)} training and {len(test)} held-out images, batches of {plan.batch_rows}, on {device}"
    )
    print("| Glow | weights | seconds | steps | bits per dimension |\n|---|---|---|---|---|")
    seconds = arguments.seconds
    peer_plan = replace(plan, learning_rate=arguments.peer_rate or plan.learning_rate)
    runs = (("flowgauge", glow, train_ours, plan), ("normflows", peer, train_peer, peer_plan))
    for name, model, train, own_plan in runs:
        start = now(device)
        steps = train(model, training, validation, own_plan, seconds)
        took = now(device) - start
        seconds = max(seconds, took)  # if ours ran over, normflows gets as long
        weights = sum(weight.numel() for weight in model.parameters())
        bits = held_out_bits(model.log_density, test)
        print(f"| {name} | {weights:,} | {took:.0f} | {steps:,} | {bits:.3f} |", flush=True)

    with torch.no_grad():
        noise = [torch.randn(SAMPLES_A_ROW, glow.width, device=device) * scale for scale in TEMPERATURES]
        theirs = [peer.sample(SAMPLES_A_ROW, temperature) for temperature in TEMPERATURES]
        save_grid(arguments.out, [*map(glow.sample, noise), *theirs])


if __name__ == "__main__":
    main()
