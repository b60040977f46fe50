"""The monotone rational-quadratic spline (Durkan, Bekasov, Murray and Papamakarios, 2019)."""

import torch
from torch import Tensor, nn

from flowgauge.models.layers.weights import derived, linear_transposed

LEAST_BIN = 2e-3  # added to each bin's size, which is a sigmoid before normalising


class Spline(nn.Module):
    """A spline of `bins` pieces on [-bound, bound], and the identity outside. Arguments as for `Affine`.

    Parameters lie bins-major, as [bins, cells], so every step runs over long contiguous rows. The knots are
    normalised and the slopes made positive only after each cell's bin has been picked.
    """

    def __init__(self, bins: int = 8, bound: float = 4.0) -> None:
        super().__init__()
        self.bins = bins
        self.bound = bound
        self.size = 3 * bins - 1
        self.least_bin = LEAST_BIN
        # Sums and counts are matrix products, which every engine runs fast.
        self.to_knots = derived(torch.ones(bins + 1, bins).tril(-1) - 0.5)
        self.to_unit = derived(torch.full((1, bins), 0.5 / bound))
        self.inner_knots = derived(nn.functional.pad(torch.ones(2, bins - 1), [1, 1]))
        self.both_edges = derived(torch.tensor([[0.0], [1.0]]))

    def knots(self, hidden: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Rising positions around 0, [bins + 1, cells], and the length in which they are measured."""
        # The offset starts the sigmoid on its exponential side.
        sizes = torch.sigmoid(_project(hidden, weight, bias - 1.0)).view(self.bins, -1)
        knots = self.to_knots @ sizes + self.to_knots.sum(1, keepdim=True) * self.least_bin
        return knots, self.to_unit @ sizes + self.to_unit.sum(1, keepdim=True) * self.least_bin

    def transform(
        self, x: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, invert: bool
    ) -> tuple[Tensor, Tensor]:
        """`x`, `hidden` and the results have their rows last."""
        bins = self.bins
        weights, biases = weight.split(bins), bias.split(bins)  # a gradient passes this quicker than slices
        widths, heights = self.knots(hidden, weights[0], biases[0]), self.knots(hidden, weights[1], biases[1])
        (source, source_unit), (target, target_unit) = (heights, widths) if invert else (widths, heights)
        # Zero parameters at both ends give slope 1 there, which joins the spline to the identity.
        slope_weight = nn.functional.pad(weights[2], [0, 0, 0, 0, 1, 1])
        slope_bias = nn.functional.pad(biases[2], [0, 0, 1, 1])
        log_slopes = _project(hidden, slope_weight, slope_bias).view(bins + 1, -1)

        cells = x.reshape(1, -1)
        inside = cells.clamp(-self.bound, self.bound)
        position = inside * source_unit
        edges = (self.inner_knots @ (source <= position).to(x.dtype) + self.both_edges).long()
        source_start, source_end = source.gather(0, edges).split([1, 1])
        target_start, target_end = (target.gather(0, edges) / target_unit).split([1, 1])
        slopes = log_slopes.gather(0, edges).clamp(-5.0, 5.0).exp()

        source_size, target_size = source_end - source_start, target_end - target_start
        fraction = ((position - source_start) / source_size).clamp(0.0, 1.0)
        stretch = target_size * source_unit / source_size
        if invert:
            left, right = (slopes * stretch).split([1, 1])
            along = _solve(fraction, left, right)
            slope = stretch / _evaluate(along, left, right)[1]
        else:
            left, right = (slopes / stretch).split([1, 1])
            along, slope = _evaluate(fraction, left, right)
            slope = slope * stretch
        y = target_start + along * target_size + (cells - inside)
        columns = len(bias[0])
        return y.view(columns, -1), slope.log().view(columns, -1)

    def forward(self, x: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        y, log_slope = self.transform(x.t(), hidden.t(), weight, bias, False)
        return y.t(), log_slope.t()

    def inverse(
        self, x: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, transposed: bool = False
    ) -> tuple[Tensor, Tensor]:
        if transposed:
            return self.transform(x, hidden, weight, bias, True)
        y, log_slope = self.transform(x.t(), hidden.t(), weight, bias, True)
        return y.t(), log_slope.t()


def _project(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return linear_transposed(hidden, weight.flatten(0, 1), bias.flatten())


def _evaluate(t: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Value and slope at `t` of the piece from (0, 0) to (1, 1) with these slopes at its ends."""
    rest = 1 - t
    rising, falling = t + left * rest, rest + right * t
    numerator = t * rising
    denominator = numerator + rest * falling
    return numerator / denominator, (rest * rising + t * falling) / (denominator * denominator)


def _solve(y: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Undo `_evaluate`, a quadratic in t / (1 - t) whose discriminant is a sum.

    Its root has two forms, each unstable for one sign of `half`. Their mediant is stable for both.
    """
    rest = 1 - y
    half = (left * rest - right * y) * 0.5
    root = (half * half + y * rest).sqrt()
    return ((y + root - half) / (root + root + 1)).clamp(0.0, 1.0)
