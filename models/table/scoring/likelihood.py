"""The plainest scorer, and the contract that scorers keep."""

from typing import Final

from torch import Tensor, nn

from flowgauge.models.table.density.codec import Cells

UNSEEN_PENALTY = 1e7
SATURATED_PENALTY = 1e12


class LikelihoodScorer(nn.Module):
    """How unusual each row is: -log_prob, and more than any likelihood for each cell never seen before.

    A scorer gets the float64 rows, the modelled `cells`, the float32 `log_prob` and the count of `unseen`
    cells, and returns float64. `from_state` rebuilds it from its `state_dict()`.
    """

    name = "likelihood"
    unseen_penalty: Final[float] = UNSEEN_PENALTY

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "LikelihoodScorer":
        return cls()

    def forward(self, rows: Tensor, cells: Cells, log_prob: Tensor, unseen: Tensor) -> Tensor:
        return unseen.double() * self.unseen_penalty - log_prob.double()
