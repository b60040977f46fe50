"""The axes along which Adam updates a stack of matrices: one-sided SOAP (Vyas et al., 2024).

A layer's inputs are strongly correlated, so steps taken weight by weight zigzag. Along the principal axes of
the gradients' rows they do not, and training needs far fewer.
"""

import torch
from torch import Tensor

MAX_INPUTS = 256  # finding the axes takes time cubic in this
# Chosen by the time to reach a held-out likelihood, on the tables of `benchmarks.density training`.
MEASURE_EVERY = 4
TURN_EVERY = 64  # and before that at each power of two, while the gradients change fast
REMEMBERED = 0.3  # the share of what was measured that outlasts a turn


class Rotation:
    """The arguments are [matrices, outputs, inputs]. All state changes in place, as a CUDA graph needs."""

    def __init__(self, gradient: Tensor, momentum: Tensor, variance: Tensor, change: Tensor) -> None:
        self.gradient, self.momentum, self.variance, self.change = gradient, momentum, variance, change
        count, _, inputs = gradient.shape
        self.axes = torch.eye(inputs, device=gradient.device).repeat(count, 1, 1)
        self.moments = torch.zeros_like(self.axes)

    def rotate_gradient(self) -> None:
        self.gradient.copy_(self.gradient @ self.axes)

    def rotate_change_back(self) -> None:
        self.change.copy_(self.change @ self.axes.mT)

    def adapt(self, steps: int) -> None:
        """After so many steps, note the last gradient, and move the axes and Adam's state if that is due."""
        if steps % MEASURE_EVERY:
            return
        self.moments.baddbmm_(self.gradient.mT, self.gradient)
        if steps % TURN_EVERY == 0 or steps.bit_count() == 1:
            # In float64, since dead units leave values too small for float32's solver to settle on.
            found = torch.linalg.eigh(self.moments.cpu().double())
            sizes, turn = (part.to(self.axes) for part in found)
            self.axes.copy_(self.axes @ turn)
            self.momentum.copy_(self.momentum @ turn)
            self.variance.copy_(self.variance @ turn.square())
            self.moments.copy_(sizes.diag_embed() * REMEMBERED)
