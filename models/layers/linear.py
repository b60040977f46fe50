"""An invertible linear map, parametrised by its LU factors (Kingma and Dhariwal, 2018)."""

import torch
from torch import Tensor

from flowgauge.models.layers.base import Layer, Mapped, masked
from flowgauge.models.layers.weights import zeros

FIXED_GAIN = 20.0  # a column counts as fixed by others if they leave under 1/20 of its deviation


class LULinear(Layer):
    """y = x L U, with L unit lower triangular and U upper triangular with a positive diagonal.

    Dropping the rows and columns of absent cells leaves both factors triangular, so the determinant is
    the product of the diagonal entries that remain.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.off_diagonal = zeros(columns, columns)
        self.log_diagonal = zeros(columns)
        # Adam moves each entry at one rate; this keeps the whole matrix's rate independent of its size.
        self.gain = columns**-0.5

    def factors(self) -> tuple[Tensor, Tensor]:
        entries = self.off_diagonal * self.gain
        lower = entries.tril(-1) + torch.ones_like(self.log_diagonal).diag()
        return lower, entries.triu(1) + self.log_diagonal.exp().diag()

    def log_det(self, present: Tensor | None) -> Tensor:
        return masked(self.log_diagonal[None], present).sum(1)

    def forward(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        lower, upper = self.factors()
        y = x @ (lower @ upper) if present is None else ((x @ lower) * present) @ upper * present
        return y, self.log_det(present)

    def inverse(self, x: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Mapped:
        lower, upper = self.factors()
        if present is None:
            identity = torch.ones_like(self.log_diagonal).diag()
            undo_lower = torch.linalg.solve_triangular(lower, identity, upper=False)
            y = x @ torch.linalg.solve_triangular(upper, undo_lower, upper=True)
        else:
            y = _substitute(x, upper, present)
            y = _substitute(y.flip(1), lower.flip(0, 1), present.flip(1)).flip(1)
        return y, -self.log_det(present)

    def initialise(self, x: Tensor, present: Tensor | None = None) -> None:
        rows, columns = x.shape
        if present is not None and present.mean() < 0.95:
            return  # whitening overshoots where cells are often absent
        moments = (x.T @ x).double() / rows
        # Shrink towards the diagonal as far as the number of rows leaves the correlations in doubt.
        shrinkage = min(1.0, max(1e-4, (columns / rows) ** 2 * 4, columns / rows / 20))
        diagonal = moments.diag().clamp(min=1e-6).diag()
        deviations = diagonal.diag().sqrt()
        correlation = ((1 - shrinkage) * moments + shrinkage * diagonal) / deviations.outer(deviations)
        whitening = torch.linalg.inv(torch.linalg.cholesky(correlation)).T
        # Whitening smears shapes that lie along the columns. It is the better start where few rows, or many
        # Gaussian columns, leave little else to learn, and for a column that the earlier ones all but fix.
        if rows >= 1000 and (columns <= 24 or not _looks_gaussian(x.double(), moments)):
            is_fixed = whitening.diag() > FIXED_GAIN
            whitening = torch.where(is_fixed, whitening, torch.eye(columns).to(whitening))
        self.off_diagonal.data.copy_(whitening.triu(1) / self.gain)
        self.log_diagonal.data.copy_(whitening.diag().log())


def _looks_gaussian(x: Tensor, moments: Tensor) -> bool:
    """Whether the squared Mahalanobis lengths spread no more than chi-squared, going by their quartiles."""
    squares = (x @ torch.linalg.pinv(moments, rtol=1e-6, hermitian=True) * x).sum(1)
    deviation = (squares.quantile(0.75) - squares.quantile(0.25)) / 1.349
    return bool(deviation < 1.15 * (2 * squares.mean()).sqrt())


def _substitute(y: Tensor, upper: Tensor, present: Tensor) -> Tensor:
    """Solve x U = y one column at a time, since each row has its own set of columns."""
    solved: list[Tensor] = []
    for column in range(len(upper)):
        x = y[:, column : column + 1] / upper[column, column] * present[:, column : column + 1]
        y = y - x * upper[column]
        solved.append(x)
    return torch.cat(solved, 1)
