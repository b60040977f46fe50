"""The contract that every layer keeps."""

from torch import Tensor, nn

Mapped = tuple[Tensor, Tensor]  # a layer's result: the rows, and their log-determinant


class Layer(nn.Module):
    """An invertible map of rows. `forward` goes from data to noise, `inverse` from noise to data.

    Both take `x` [rows, columns] and return the mapped rows and log |det Jacobian|, as [rows] or,
    where it is the same for all rows, as [1].
    `context` [rows, k] conditions the map. `present` [rows, columns] is 0 where a cell holds no number
    (a gap or a point mass): such a cell arrives as 0, leaves as 0 and adds nothing to the log-determinant.

    A layer defines both, or else `map_rows` if the two directions share their code.
    It must compile with TorchScript, and must not branch on the values in its input.
    """

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return self.map_rows(x, context, present, False)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return self.map_rows(x, context, present, True)

    def map_rows(self, x: Tensor, context: Tensor | None, present: Tensor | None, invert: bool) -> Mapped:
        raise NotImplementedError

    def initialise(self, x: Tensor, present: Tensor | None = None) -> None:
        """Set starting weights from training rows. Only training calls this, so scoring changes no state."""


class Inverted(Layer):
    """A layer with its two directions swapped."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return self.layer.inverse(x, context, present)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        return self.layer(x, context, present)


def masked(x: Tensor, present: Tensor | None) -> Tensor:
    return x if present is None else x * present


def cellwise_result(y: Tensor, log_slope: Tensor, present: Tensor | None) -> Mapped:
    """A layer's result from a map of single cells, whose Jacobian is triangular."""
    return masked(y, present), masked(log_slope, present).sum(1)
