"""The plainest scorer, and the contract that scorers keep."""

import torch
from torch import Tensor, nn

from flowgauge.models.table.density.codec import Cells


class LikelihoodScorer(nn.Module):
    """How unusual each row is: -log_prob.

    A scorer gets the float64 rows, the modelled `cells`, the float32 `log_prob`, and the counts of `unseen`
    and of saturated (`far`) cells, and returns float64. `from_state` rebuilds it from its `state_dict()`.

    The density can say nothing of such cells. A row that has any starts no lower than `unusual`, a score
    that normal rows seldom reach, and rises by `step` for an unseen cell and by three steps for a far one.
    """

    name = "likelihood"

    def __init__(self, unusual: Tensor, step: Tensor) -> None:
        super().__init__()
        self.unusual, self.step = nn.Buffer(unusual), nn.Buffer(step)

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "LikelihoodScorer":
        return cls(**state)

    def forward(self, rows: Tensor, cells: Cells, log_prob: Tensor, unseen: Tensor, far: Tensor) -> Tensor:
        steps = unseen + 3 * far
        lifted = torch.maximum(-log_prob, self.unusual) + steps * self.step
        return torch.where(steps > 0, lifted, -log_prob).double()
