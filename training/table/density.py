"""Fit a table's density by maximum likelihood."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowgauge.models.engines import torchscript
from flowgauge.models.families import family
from flowgauge.models.layers.weights import seeded
from flowgauge.models.table.column import Column
from flowgauge.models.table.density.joint import TableDensity
from flowgauge.training.optim import distributed
from flowgauge.training.optim.loop import fit, plan_for
from flowgauge.training.optim.optimizer import Batch
from flowgauge.training.options import Options
from flowgauge.training.table.architecture import Recipe

ROWS_TO_INITIALISE = 8192
ROWS_TO_FINISH = 256
FULL_RATE_WIDTH = 128  # a wider layer sums more of Adam's equal steps, so its rate is lower


class TableObjective(nn.Module):
    """The negative log-likelihood in the user's units, with each number spread over its resolution."""

    def __init__(self, density: TableDensity) -> None:
        super().__init__()
        self.density = density
        self.spreads = bool(density.codec.resolution.any())

    def prepare(self, rows: np.ndarray) -> Batch:
        """Take the rows apart once. Masks and one-hot outcomes take a byte each."""
        device = self.density.order.device
        data: Batch = {}
        for start in range(0, len(rows), 8192):
            cells, context, _, _ = self.density.split(torch.tensor(rows[start : start + 8192], device=device))
            parts = {
                "scaled": cells.scaled,
                "present": cells.present,
                "states": cells.states,
                "context": context,
            }
            for name, part in parts.items():
                if part is not None:
                    kind = torch.uint8 if name in ("present", "states") else part.dtype
                    if name not in data:
                        data[name] = part.new_empty((len(rows), part.shape[1]), dtype=kind)
                    data[name][start : start + len(part)] = part
        return data

    def flow_inputs(
        self, batch: Batch, generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor]:
        """The flow's numbers, condition and mask, and the log-probability of all that is not the flow's."""
        density, scaled = self.density, batch["scaled"]
        present, states = (batch[name].float() if name in batch else None for name in ("present", "states"))
        if self.spreads:
            offsets = torch.empty_like(scaled).uniform_(-0.5, 0.5, generator=generator)
            scaled = scaled + offsets * density.codec.resolution
        numbers, log_jacobian = density.codec.warp(scaled, present)
        context = batch.get("context")
        rest = density.state_log_prob(log_jacobian, states, context)
        return numbers, density.condition(states, context), present, rest

    def forward(self, batch: Batch, generator: torch.Generator) -> Tensor:
        numbers, condition, present, rest = self.flow_inputs(batch, generator)
        return self.density.flow.loss(numbers, condition, present, generator) - rest


def fit_density(
    columns: list[Column], rows: np.ndarray, validation_rows: int, recipe: Recipe, options: Options
) -> tuple[TableDensity, dict[str, Any], list[tuple[int, float]]]:
    """Train on all but the first `validation_rows`. Returns the density, its facts and the loss curve."""
    device = distributed.training_device(options.device)
    with seeded(options.seed):
        density = TableDensity(columns, recipe.architecture).to(device)
    objective = TableObjective(density)
    validation, training = (
        objective.prepare(rows[:validation_rows]),
        objective.prepare(rows[validation_rows:]),
    )
    generator = torch.Generator(device).manual_seed(options.seed)

    with torch.no_grad():
        first = {name: tensor[:ROWS_TO_INITIALISE] for name, tensor in training.items()}
        if density.states is not None:
            density.states.initialise(first["states"].float())
        numbers, condition, present, _ = objective.flow_inputs(first, generator)
        density.flow.initialise(numbers, present, condition)

    weights = sum(parameter.numel() for parameter in density.parameters())
    widest = max(FULL_RATE_WIDTH, recipe.architecture.hidden, len(columns))
    rate = family(recipe.architecture.name).learning_rate * FULL_RATE_WIDTH / widest
    on_gpu = device.type == "cuda"
    plan = plan_for(len(rows) - validation_rows, weights, rate, options.epochs, recipe.effort, on_gpu)
    if recipe.is_brisk:
        plan = plan.brisk()
    # On a small network, Python takes an eighth of each step.
    with torchscript.compiled_layers(density.flow) if recipe.is_brisk and not on_gpu else nullcontext():
        curve = fit(
            objective, training, validation, plan, options.seed, options.progress, options.checkpoints
        )

    with torch.no_grad():
        first = {name: tensor[:ROWS_TO_FINISH] for name, tensor in validation.items()}
        facts = density.flow.finish(*objective.flow_inputs(first, generator)[:3])
    return density.eval(), facts, curve
