"""The flow over patches."""

import numpy as np
import torch
from torch import Tensor, nn

from flowgauge.models.families import family
from flowgauge.models.families.base import Architecture
from flowgauge.models.flow import Flow
from flowgauge.models.layers.weights import seeded
from flowgauge.models.manifest import DensityEntry
from flowgauge.training.optim.loop import fit, plan_for
from flowgauge.training.optim.optimizer import Batch
from flowgauge.training.options import Options
from flowgauge.training.record import Curve, density_entry

# Small beside the backbone: the flow adds a hundredth to its arithmetic.
COMPONENTS, LAYERS, HIDDEN = 64, 4, 128
DEFAULT_FAMILY = "realnvp"
EPOCHS = 4
PATCHES_FOR_COMPONENTS = 16_384
VALIDATION_PATCHES = 4096
DITHER = 1e-3  # of the patches' spread, so that copies of one patch have a finite density


class PatchObjective(nn.Module):
    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, batch: Batch, generator: torch.Generator) -> Tensor:
        return self.flow.loss(batch["patches"], None, None, generator)


def main_components(patches: Tensor) -> Tensor:
    """The directions in which the centred patches vary most, as columns."""
    some = patches[:PATCHES_FOR_COMPONENTS]
    return torch.linalg.eigh((some.T @ some).double())[1][:, -COMPONENTS:].flip(1).float().contiguous()


def fit_flow(
    points: Tensor, owners: np.ndarray, device: torch.device, options: Options
) -> tuple[Flow, DensityEntry, Curve]:
    """The flow, its entry in the manifest, and its loss curve. Whole images decide when to stop."""
    name = DEFAULT_FAMILY if options.arch == "auto" else options.arch
    layers, hidden = int(options.layers or LAYERS), int(options.hidden or HIDDEN)
    architecture = Architecture(name, layers, hidden, options.transform or family(name).transform)
    with seeded(options.seed):
        flow = family(name).build(architecture, points.size(1), 0).to(device)
    noise = torch.randn(points.shape, generator=torch.Generator().manual_seed(options.seed))
    points = (points + DITHER * noise).to(device)
    validates = torch.from_numpy(np.isin(owners, np.unique(owners)[::10]))
    training, validation = points[~validates], points[validates][:VALIDATION_PATCHES]
    with torch.no_grad():
        flow.initialise(training)
    weights = sum(parameter.numel() for parameter in flow.parameters())
    rate = family(name).learning_rate * COMPONENTS / max(COMPONENTS, hidden)
    plan = plan_for(len(training), weights, rate, options.epochs or EPOCHS)
    batches = {"patches": training}, {"patches": validation}
    curve = fit(PatchObjective(flow), *batches, plan, options.seed, options.progress, options.checkpoints)
    with torch.no_grad():
        facts = flow.finish(validation, None, None)
    of = f"of the patches, each by {points.size(1)} principal components of its features"
    return flow, density_entry(architecture, flow, facts, of), curve
