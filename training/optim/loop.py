"""The training loop: a falling rate, early stopping on validation rows, and the best weights kept."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from flowgauge.training.optim import distributed
from flowgauge.training.optim.checkpoint import Checkpoint
from flowgauge.training.optim.optimizer import Batch, Optimizer, Smoothing

# These and the numbers in `plan_for` were chosen by held-out likelihood on five ADBench tables.
FADING_EPOCHS = 12
SMOOTHING = Smoothing(0.8, 0.95, 0.15)
BRISK_SHARE, LEAST_BRISK_STEPS, BRISK_SMOOTHING = 0.6, 280, Smoothing(0.9, 0.95, 0.05)
# A GPU takes hardly longer over a larger batch, and on a long table fewer such steps fit as well.
# docs/performance.md says on which tables that was measured.
GPU_LEAST_ROWS, GPU_BATCH_GAIN, GPU_STEP_SAVING = 200_000, 8, 3

logger = logging.getLogger("flowgauge")


@dataclass(frozen=True)
class Plan:
    steps: int
    batch_rows: int
    check_every: int
    learning_rate: float
    weight_decay: float = 0.01
    patience: int = 5  # checks without a new best
    smoothing: Smoothing = SMOOTHING

    def brisk(self) -> "Plan":
        """Fewer steps. A small network bears more momentum, which makes up for them."""
        return replace(
            self, steps=max(round(BRISK_SHARE * self.steps), LEAST_BRISK_STEPS), smoothing=BRISK_SMOOTHING
        )

    def rate_at(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / min(20, 1 + self.steps // 10))
        cool_down = min(1.0, 0.02 + 2 * (1 - step / self.steps))
        return self.learning_rate * warm_up * cool_down


def plan_for(
    rows: int,
    weights: int,
    learning_rate: float,
    epochs: int | None = None,
    effort: float = 1,
    on_gpu: bool = False,
) -> Plan:
    """By default 40 epochs, fewer for large tables and models. Never by the clock: runs must repeat."""
    batch_rows = min(rows, 256 if rows < 30_000 else 512)
    steps_an_epoch = rows // batch_rows
    if epochs is None:
        affordable = 2e11 * max(1.0, rows / 1e4) ** 0.4 / (batch_rows * (weights + 250_000))
        steps = int(effort * max(50, min(max(40 * steps_an_epoch, 400), affordable)))
        if on_gpu and rows >= GPU_LEAST_ROWS:
            batch_rows, steps = GPU_BATCH_GAIN * batch_rows, steps // GPU_STEP_SAVING
            steps_an_epoch = rows // batch_rows
    else:
        steps = epochs * steps_an_epoch
    check_every = max(1, min(max(int(10 * effort), 2 * steps_an_epoch), steps // 10))
    learning_rate *= min(1.0, batch_rows / 256) ** 0.5
    # A weight fades over a set number of epochs, so the decay is strong on few rows and weak on many.
    # A loss that takes more effort is noisy, and its noise already does most of the decay's work.
    weight_decay = min(0.5, 1 / (learning_rate * FADING_EPOCHS * effort**2 * steps_an_epoch))
    return Plan(steps, batch_rows, check_every, learning_rate, weight_decay, math.ceil(5 * max(1, effort)))


def fit(
    objective: nn.Module,
    training: Batch,
    validation: Batch,
    plan: Plan,
    seed: int,
    progress: bool = False,
    checkpoints: Path | None = None,
) -> list[tuple[int, float]]:
    """Minimise `objective(batch, generator)`, each row's loss. Returns (step, validation loss) pairs."""
    share, rank = distributed.world_size(), distributed.rank()
    own_rows = math.ceil(plan.batch_rows / share)
    optimizer = Optimizer(objective, training, own_rows, plan.weight_decay, plan.smoothing)
    best = optimizer.weights.clone()
    checks = math.ceil(plan.steps / plan.check_every) + 1
    losses = torch.full((checks,), math.inf, device=best.device)
    state = optimizer.state() | {"best": best, "losses": losses}
    checkpoint = None
    if checkpoints is not None and rank == 0:
        checkpoint = Checkpoint(checkpoints, f"{plan}{seed}{share}", [best, *training.values()])
        checkpoint.restore(state)
    distributed.from_leader(*state.values())

    step = int(optimizer.count)
    batches = _batches(len(next(iter(training.values()))), own_rows * share, seed, step, best.device)
    if step and rank == 0:
        logger.warning("Resuming from a checkpoint, at step %d of %d.", step, plan.steps)
    bar = tqdm(
        desc="training",
        initial=step,
        total=plan.steps,
        unit="step",
        leave=False,
        disable=hides_progress(progress),
    )
    with bar:
        for check in range(math.ceil(step / plan.check_every), checks):
            optimizer.generator.manual_seed(seed + check * share + rank)
            while step < min(check * plan.check_every, plan.steps):
                optimizer.step(step, next(batches)[rank::share], plan.rate_at(step))
                step += 1
                bar.update()
            losses[check] = _validation_loss(objective, optimizer, validation, 8 * plan.batch_rows, seed)
            distributed.from_leader(losses)
            best_check = int(losses.argmin())
            if best_check == check:
                best.copy_(optimizer.average)
            elif check - best_check >= plan.patience:
                break
            bar.set_postfix(validation=f"{float(losses[best_check]):.3f}")
            if checkpoint is not None:
                checkpoint.save_if_due(state)
    optimizer.release(best)
    if checkpoint is not None:
        checkpoint.remove()
    curve = enumerate(losses.tolist())
    return [(min(check * plan.check_every, plan.steps), loss) for check, loss in curve if math.isfinite(loss)]


def hides_progress(wanted: bool) -> bool | None:
    """tqdm's `disable`. None lets it draw a bar on a terminal, and nowhere else."""
    return None if wanted and distributed.rank() == 0 else True


def _batches(rows: int, batch_rows: int, seed: int, step: int, device: torch.device) -> Iterator[Tensor]:
    """Row numbers for each step from `step` on. They depend on the seed alone, so runs can resume."""
    steps_an_epoch = max(1, rows // batch_rows)
    epoch, skipped = divmod(step, steps_an_epoch)
    while True:
        order = np.resize(
            np.random.default_rng([seed, epoch]).permutation(rows), (steps_an_epoch, batch_rows)
        )
        yield from torch.from_numpy(order[skipped:]).to(device)
        epoch, skipped = epoch + 1, 0


def _validation_loss(
    objective: nn.Module, optimizer: Optimizer, validation: Batch, chunk_rows: int, seed: int
) -> Tensor:
    """The loss of the averaged weights, with the same noise each time."""
    weights = optimizer.weights.clone()
    optimizer.weights.copy_(optimizer.average)
    generator = torch.Generator(weights.device).manual_seed(seed)
    chunks = zip(*(tensor.split(chunk_rows) for tensor in validation.values()), strict=True)
    objective.eval()
    with torch.no_grad():
        losses = torch.cat(
            [objective(dict(zip(validation, chunk, strict=True)), generator) for chunk in chunks]
        )
    objective.train()
    optimizer.weights.copy_(weights)
    # One outlier among the validation rows must not decide when to stop.
    losses = losses.nan_to_num(1e30)
    middle = losses.median()
    return losses.clamp(max=middle + 20 + 20 * (losses - middle).abs().median()).mean()
