"""The continuous flow. `layers` is the least number of integration steps."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from flowgauge.models.families.base import Architecture, Family
from flowgauge.models.flow import Flow
from flowgauge.models.layers import Continuous

TOLERATED_ERROR = 0.005  # nats a row, on average
MAX_STEPS = 64


class MatchedFlow(Flow):
    """One continuous layer, trained by flow matching and not by its likelihood."""

    def motion(self) -> Continuous:
        layer = self.layers[0]
        assert isinstance(layer, Continuous)
        return layer

    def loss(
        self, x: Tensor, context: Tensor | None, present: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        return self.motion().matching_loss(x, context, present, generator)

    def finish(self, x: Tensor, context: Tensor | None, present: Tensor | None) -> dict[str, float]:
        """Double the steps until twice as many would change little, and record what they would change."""
        motion = self.motion()
        coarse = self.log_prob(x, context, present)
        while True:
            steps = motion.steps
            motion.steps = 2 * steps
            fine = self.log_prob(x, context, present)
            error = float((fine - coarse).abs().mean())
            if error <= TOLERATED_ERROR or motion.steps > MAX_STEPS:
                motion.steps = steps
                return {"integration_steps": steps, "integration_error": error}
            coarse = fine

    def restore(self, facts: Mapping[str, Any]) -> None:
        self.motion().steps = int(facts["integration_steps"])


def build(architecture: Architecture, columns: int, context: int) -> Flow:
    return MatchedFlow([Continuous(columns, architecture.hidden, context, architecture.layers)])


FAMILY = Family(build, layers=8, learning_rate=1e-2, effort=4)
