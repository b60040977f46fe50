"""What a family provides, and the parts that families share."""

from collections.abc import Callable
from dataclasses import dataclass

from flowgauge.models.flow import Flow
from flowgauge.models.layers import ActNorm, Affine, Coupling, Layer, LULinear, Spline

# Past this width a linear layer would cost more than the rest of the flow, and have too few rows to fit.
MAX_LINEAR_COLUMNS = 256


@dataclass(frozen=True)
class Architecture:
    """A family's name and size, as the manifest records them."""

    name: str
    layers: int
    hidden: int
    transform: str = "affine"

    def cell_map(self) -> Affine | Spline:
        return Spline() if self.transform == "spline" else Affine()


@dataclass(frozen=True)
class Family:
    """`build(architecture, columns, context columns)` makes the flow; the rest are its defaults."""

    build: Callable[[Architecture, int, int], Flow]
    layers: int = 6
    transform: str = "affine"
    learning_rate: float = 1.5e-2
    effort: int = 1  # multiplies the training steps and the patience, for a loss that is cheap and noisy


def whitening(columns: int) -> list[Layer]:
    if 1 < columns <= MAX_LINEAR_COLUMNS:
        return [ActNorm(columns), LULinear(columns)]
    return [ActNorm(columns)]


def opening(columns: int, context: int) -> list[Layer]:
    """The first layers of a flow. Affine maps of a single column stay Gaussian, so it gets splines."""
    if columns == 1:
        return [Coupling(1, Spline(), 32, context) for _ in range(2)]
    return whitening(columns)


def coupling_flow(architecture: Architecture, columns: int, context: int) -> Flow:
    couplings = [
        Coupling(columns, architecture.cell_map(), architecture.hidden, context, flip=index % 2 == 1)
        for index in range(architecture.layers)
    ]
    return Flow([*opening(columns, context), *couplings])
