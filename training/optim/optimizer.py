"""One step of AdamW, on rotated matrices and as Muon for convolution kernels, and a running average."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from flowgauge.models.engines.cuda_graphs import own_cublas_workspace
from flowgauge.training.optim import distributed
from flowgauge.training.optim.rotation import MAX_INPUTS, Rotation

Batch = dict[str, Tensor]


class Smoothing(NamedTuple):
    momentum: float  # Adam's two betas
    variance: float
    average_lag: float  # the average trails the weights by this share of the steps so far


class Optimizer:
    """All weights live in one vector, so that clipping, the update and the average are a few operations.

    Nothing in an update waits for the device, so on a GPU it replays as one CUDA graph.
    `objective(batch, generator)` gives each row's loss.
    """

    def __init__(
        self, objective: nn.Module, data: Batch, batch_rows: int, weight_decay: float, smoothing: Smoothing
    ) -> None:
        # Matrices of one shape lie side by side, to be treated as one stack.
        by_shape: dict[tuple[int, ...], list[nn.Parameter]] = {}
        for name, parameter in objective.named_parameters():
            if parameter.numel():
                by_shape.setdefault(parameter.shape if name.endswith("weight") else (), []).append(parameter)
        self.parameters = [parameter for group in by_shape.values() for parameter in group]
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        device = self.weights.device
        self.data, self.smoothing = data, smoothing
        self.generator = torch.Generator(device)
        self.average = self.weights.clone()
        self.gradient, self.momentum, self.variance, self.change, self.weight_decay = (
            torch.zeros_like(self.weights) for _ in range(5)
        )
        self.kernels: list[tuple[Tensor, Tensor]] = []
        self.rotations: list[Rotation] = []
        end = 0
        for shape, group in by_shape.items():
            start, end = end, end + sum(parameter.numel() for parameter in group)
            if shape:  # biases and normalising layers get plain Adam, and hold what the data plainly shows
                self.weight_decay[start:end] = weight_decay
                self._add_stack(slice(start, end), len(group), shape)
        self.count, self.rate = torch.zeros((), device=device), torch.zeros((), device=device)
        self.indices = torch.zeros(batch_rows, dtype=torch.int64, device=device)
        self.objective = objective
        self.graph: torch.cuda.CUDAGraph | None = None
        if distributed.world_size() > 1:
            self.objective = DistributedDataParallel(
                objective, broadcast_buffers=False, find_unused_parameters=True
            )
        elif device.type == "cuda":
            self._record()

    def _add_stack(self, place: slice, count: int, shape: tuple[int, ...]) -> None:
        is_kernel = len(shape) == 4
        inputs = math.prod(shape[1:]) if is_kernel else shape[-1]
        gradient, momentum, variance, change = (
            vector[place].view(count, -1, inputs)
            for vector in (self.gradient, self.momentum, self.variance, self.change)
        )
        if is_kernel:
            self.kernels.append((momentum, change))
        elif 1 < inputs <= MAX_INPUTS:
            self.rotations.append(Rotation(gradient, momentum, variance, change))

    def state(self) -> dict[str, Tensor]:
        state = {
            name: getattr(self, name) for name in ("weights", "average", "momentum", "variance", "count")
        }
        for index, rotation in enumerate(self.rotations):
            state |= {f"axes {index}": rotation.axes, f"moments {index}": rotation.moments}
        return state

    def step(self, number: int, indices: Tensor, rate: float) -> None:
        """Take the step of this `number`, counted from 0, on the rows at `indices`."""
        self.indices.copy_(indices)
        self.rate.fill_(rate)
        if self.graph is None:
            self._update()
        else:
            self.graph.replay()
        for rotation in self.rotations:
            rotation.adapt(number + 1)

    def _update(self) -> None:
        batch = {name: tensor.index_select(0, self.indices) for name, tensor in self.data.items()}
        with torch.enable_grad():
            self.objective(batch, self.generator).mean().backward()
        parts = [
            torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self.parameters
        ]
        gradient = torch.cat([part.flatten() for part in parts], out=self.gradient).nan_to_num_(0.0, 0.0, 0.0)
        for parameter in self.parameters:
            parameter.grad = None
        # At unit length, a batch with a wild row counts for no more than any other.
        gradient /= torch.linalg.vector_norm(gradient).clamp(min=1.0)
        for rotation in self.rotations:
            rotation.rotate_gradient()
        first, second, lag = self.smoothing
        self.count += 1
        self.momentum.lerp_(gradient, 1 - first)
        self.variance.lerp_(torch.square(gradient, out=self.change), 1 - second)
        size = self.rate * (1 - second**self.count).sqrt() / (1 - first**self.count)
        spread = torch.sqrt(self.variance, out=self.change).add_(1e-8)
        torch.div(self.momentum, spread, out=self.change).mul_(size)
        for rotation in self.rotations:
            rotation.rotate_change_back()
        for momentum, change in self.kernels:
            change.copy_(_orthogonalise(momentum) * self.rate)
        self.weights.addcmul_(self.weights * self.rate, self.weight_decay, value=-1)
        self.weights.sub_(self.change)
        self.average.lerp_(self.weights, 1 / (1 + self.count * lag))

    def _record(self) -> None:
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        with torch.cuda.device(self.weights.device):
            stream = torch.cuda.Stream(priority=-1)  # torch reuses streams, and models run on the others
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(2):
                    self._update()
            torch.cuda.current_stream().wait_stream(stream)
            self.graph = torch.cuda.CUDAGraph()
            self.graph.register_generator_state(self.generator)
            with (
                own_cublas_workspace(),
                torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"),
            ):
                self._update()
        for name, tensor in self.state().items():
            tensor.copy_(before[name])

    def release(self, weights: Tensor) -> None:
        """Leave the objective with `weights`, each parameter in its own memory again."""
        self.weights.copy_(weights)
        for parameter in self.parameters:
            parameter.data = parameter.data.clone()


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Muon's update (Jordan et al., 2024): Newton-Schulz steps even out matrices' singular values.

    The result is about as large as Adam's, so one rate serves both.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x * (0.2 * x.shape[2] ** 0.5)
