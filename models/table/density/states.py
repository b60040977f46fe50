"""The probability of a row's discrete part: its categories, gaps and point masses."""

from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from flowgauge.models.layers.made import MADE, share_out, step_of_each
from flowgauge.models.layers.weights import derived, linear_transposed, zeros

MAX_STEPS = 128  # more columns than this go in blocks


class StateModel(nn.Module):
    """An autoregressive softmax over each column's outcomes, given the columns before it.

    Column j has `counts[j]` one-hot outcomes. If `continuous[j]`, all zeros is one more, with logit 0:
    "some other number".
    """

    def __init__(self, counts: list[int], continuous: list[bool], hidden: int, context: int) -> None:
        super().__init__()
        self.column_edges = [0, *accumulate(share_out(len(counts), min(len(counts), MAX_STEPS)))]
        starts = [0, *accumulate(counts)]
        self.edges = [starts[column] for column in self.column_edges]
        sizes = [end - start for start, end in zip(self.edges, self.edges[1:], strict=False)]
        self.network = MADE(sizes, hidden, context)
        self.weight = zeros(starts[-1], self.network.hidden)
        self.bias = zeros(starts[-1])
        self.mask = derived(self.network.output_mask(sizes))
        self.owners = derived(owners := step_of_each(counts))
        self.membership = derived((owners[:, None] == torch.arange(len(counts))).float())
        self.continuous = derived(torch.tensor(continuous).float())
        self.positions = derived((torch.arange(len(owners)) - torch.tensor(starts)[owners]).float())
        self.last_position = derived((torch.tensor(counts) + torch.tensor(continuous) - 1).float())

    def initialise(self, states: Tensor) -> None:
        """Start from independent columns with their observed shares."""
        seen = states.sum(0)
        numbers = len(states) - seen @ self.membership
        reference = torch.where(self.continuous > 0, numbers + 0.5, len(states))
        self.bias.data.copy_(((seen + 0.5) / reference[self.owners]).log())

    def forward(self, states: Tensor, context: Tensor | None) -> Tensor:
        logits = linear(self.network(states, context), self.weight * self.mask, self.bias).clamp(-20.0, 20.0)
        log_totals = (logits.exp() @ self.membership + self.continuous).log()
        # A column with an unseen outcome is left out here; the caller charges for it.
        known = torch.maximum(states @ self.membership, self.continuous)
        return (states * logits).sum(1) - (log_totals * known).sum(1)

    def sample(self, uniform: Tensor, context: Tensor | None) -> Tensor:
        """One-hot outcomes, by the inverse distribution function of one uniform number a column."""
        uniform = uniform.t()
        state = self.network.start(uniform, context)
        found: list[Tensor] = []
        for step in range(len(self.edges) - 1):
            if step > 0:
                state = self.network.advance(state, found[-1], step)
            start, end = self.edges[step], self.edges[step + 1]
            first, last = self.column_edges[step], self.column_edges[step + 1]
            membership = self.membership[start:end, first:last]
            weight = self.weight[start:end, : self.network.unit_edges[step + 1]]
            weights = linear_transposed(state[2], weight, self.bias[start:end]).clamp(-20.0, 20.0).exp()
            target = uniform[first:last] * (membership.t() @ weights + self.continuous[first:last, None])
            cumulative = (membership @ membership.t()).tril() @ weights
            chosen = membership.t() @ (cumulative <= membership @ target).float()
            chosen = torch.minimum(chosen, self.last_position[first:last, None])
            found.append((membership @ chosen == self.positions[start:end, None]).float())
        return torch.cat(found).t()
