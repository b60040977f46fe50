"""The masked network behind every autoregressive part (Germain, Gregor, Murray and Larochelle, 2015)."""

from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from flowgauge.models.layers.weights import Dense, derived, linear_transposed, with_context


def share_out(total: int, parts: int) -> list[int]:
    """Split `total` into `parts` sizes that differ by at most one."""
    return [total * (part + 1) // parts - total * part // parts for part in range(parts)]


def step_of_each(sizes: list[int]) -> Tensor:
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


class MADE(nn.Module):
    """Two hidden layers over inputs that become known in steps of `sizes` inputs each.

    Hidden units are sorted by step, and those of a step see only the context and the inputs of earlier
    steps. `forward` computes them all at once. `start` and `advance` compute each unit once, when its
    inputs are ready, so the sequential direction costs one pass of arithmetic. Apart from the context,
    they take and give [features, rows]: a step's few features are then long runs of memory, which is twice
    as fast.
    """

    def __init__(self, sizes: list[int], hidden: int, context: int) -> None:
        super().__init__()
        steps = len(sizes)
        hidden = max(hidden, steps)
        # Without a context the first step has nothing to see, and one constant unit is enough for it.
        units = share_out(hidden, steps) if context or steps == 1 else [1, *share_out(hidden - 1, steps - 1)]
        self.hidden = hidden
        self.unit_edges = [0, *accumulate(units)]
        self.input_edges = list(accumulate(sizes, initial=context))
        self.first = Dense(context + sum(sizes), hidden)
        self.second = Dense(hidden, hidden)
        unit_steps = step_of_each(units)
        input_steps = step_of_each([context, *sizes]) - 1
        self.unit_steps = derived(unit_steps)
        self.first_mask = derived((input_steps < unit_steps[:, None]).float())
        self.second_mask = derived((unit_steps <= unit_steps[:, None]).float())

    def output_mask(self, sizes: list[int]) -> Tensor:
        """Which hidden units each output may read, for `sizes` outputs a step: [outputs, hidden]."""
        return (self.unit_steps <= step_of_each(sizes)[:, None]).float()

    def forward(self, x: Tensor, context: Tensor | None, flip: bool = False) -> Tensor:
        """With `flip`, the inputs come last step first. Turning the weights costs an engine nothing."""
        weight = self.first.weight * self.first_mask
        if flip:
            context_width = self.input_edges[0]
            weight = torch.cat([weight[:, :context_width], weight[:, context_width:].flip(1)], 1)
        hidden = linear(with_context(x, context), weight, self.first.bias).relu()
        return linear(hidden, self.second.weight * self.second_mask, self.second.bias).relu()

    def start(self, like: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The state at step 0: the inputs known so far, and the units of both hidden layers."""
        end = self.unit_edges[1]
        if context is None:
            known = like[:0]
            first = (torch.zeros_like(like[:1]) + self.first.bias[:end, None]).relu()
        else:
            known = context.t()
            weight = self.first.weight[:end, : self.input_edges[0]]
            first = linear_transposed(known, weight, self.first.bias[:end]).relu()
        second = linear_transposed(first, self.second.weight[:end, :end], self.second.bias[:end])
        return known, first, second.relu()

    def advance(
        self, state: tuple[Tensor, Tensor, Tensor], new_inputs: Tensor, step: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The state at `step`, from the one before and the inputs found there."""
        known, first, second = state
        start, end = self.unit_edges[step], self.unit_edges[step + 1]
        known = torch.cat([known, new_inputs]) if self.input_edges[step - 1] else new_inputs
        weight = self.first.weight[start:end, : self.input_edges[step]]
        first = torch.cat([first, linear_transposed(known, weight, self.first.bias[start:end]).relu()])
        units = linear_transposed(first, self.second.weight[start:end, :end], self.second.bias[start:end])
        return known, first, torch.cat([second, units.relu()])
