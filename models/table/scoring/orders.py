"""Columns that keep an order in nearly every normal row: a fare and its tip, a start and an end."""

from torch import Tensor, nn


class Orders(nn.Module):
    """The surprise, in nats, of each pair whose `lesser` column is the greater. A gap breaks no order."""

    def __init__(self, lesser: Tensor, greater: Tensor, surprises: Tensor) -> None:
        super().__init__()
        self.lesser, self.greater, self.surprises = (
            nn.Buffer(lesser),
            nn.Buffer(greater),
            nn.Buffer(surprises),
        )

    def forward(self, rows: Tensor) -> Tensor:
        return (
            rows.index_select(1, self.lesser) > rows.index_select(1, self.greater)
        ).float() * self.surprises
