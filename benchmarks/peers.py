"""zuko, nflows and normflows at one size: 6 transforms, each with two hidden layers of 128, and 8 bins."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

COLUMNS, LAYERS, HIDDEN, BINS = 32, 6, 128, 8


@dataclass
class Peer:
    module: nn.Module
    log_prob: Callable[[Tensor], Tensor]
    sample: Callable[[int], Tensor]


class Network(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        widths = [(inputs, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, outputs)]
        first, second, last = (nn.Linear(*pair) for pair in widths)
        super().__init__(first, nn.ReLU(), second, nn.ReLU(), last)
        self.hidden_features = HIDDEN

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return super().forward(x)


def zuko_flow(arch: str, columns: int) -> nn.Module | None:
    import zuko

    size = {"transforms": LAYERS, "hidden_features": [HIDDEN, HIDDEN]}
    bins = {"univariate": zuko.transforms.MonotonicRQSTransform, "shapes": [(BINS,), (BINS,), (BINS - 1,)]}
    makers = {
        "realnvp": partial(zuko.flows.RealNVP, **size),
        "spline": partial(zuko.flows.NICE, **size, **bins),
        "maf": partial(zuko.flows.MAF, **size),
        "cnf": partial(zuko.flows.CNF, hidden_features=[HIDDEN, HIDDEN]),
    }
    return makers[arch](columns) if arch in makers else None


def zuko_peer(arch: str, columns: int, device: str) -> Peer | None:
    if (flow := zuko_flow(arch, columns)) is None:
        return None
    distribution = flow.to(device)()  # built once, which is zuko's quickest use
    return Peer(flow, distribution.log_prob, lambda n: distribution.sample((n,)))


def nflows_peer(arch: str, columns: int, device: str) -> Peer | None:
    from nflows import distributions, flows, transforms

    layers = []
    for index in range(LAYERS):
        mask = (torch.arange(columns) + index) % 2
        if arch == "realnvp":
            layers += [transforms.AffineCouplingTransform(mask, Network)]
        elif arch == "spline":
            box = {"num_bins": BINS, "tails": "linear", "tail_bound": 4.0}
            layers += [transforms.PiecewiseRationalQuadraticCouplingTransform(mask, Network, **box)]
        elif arch in ("maf", "iaf"):
            layer = transforms.MaskedAffineAutoregressiveTransform(
                columns, HIDDEN, num_blocks=1, use_residual_blocks=False
            )
            layers += [layer if arch == "maf" else transforms.InverseTransform(layer)]
            layers += [transforms.ReversePermutation(columns)]
        elif arch == "glow":
            layers += [transforms.ActNorm(columns), transforms.LULinear(columns, using_cache=True)]
            layers += [transforms.AffineCouplingTransform(mask, Network)]
        else:
            return None
    flow = flows.Flow(transforms.CompositeTransform(layers), distributions.StandardNormal([columns]))
    return Peer(flow.to(device), flow.log_prob, flow.sample)


def normflows_peer(arch: str, columns: int, device: str) -> Peer | None:
    import normflows
    from normflows import flows
    from normflows.flows.neural_spline.coupling import PiecewiseRationalQuadraticCoupling

    layers = []
    for index in range(LAYERS):
        if arch == "realnvp":
            network = Network(columns - columns // 2, 2 * (columns // 2))
            layers += [flows.AffineCouplingBlock(network), flows.Permute(columns, mode="swap")]
        elif arch == "spline":
            mask = (torch.arange(columns) + index) % 2
            layer = PiecewiseRationalQuadraticCoupling(mask, Network, BINS, tails="linear", tail_bound=4.0)
            layers += [flows.Reverse(layer)]
        elif arch in ("maf", "iaf"):
            layer = flows.MaskedAffineAutoregressive(columns, HIDDEN, num_blocks=1, use_residual_blocks=False)
            layers += [flows.Reverse(layer) if arch == "maf" else layer, flows.Permute(columns, mode="swap")]
        elif arch == "planar":
            # Its tanh planar layer has no inverse, so only this kind can score.
            layers = [flows.Planar((columns,), act="leaky_relu") for _ in range(32)]
        else:
            return None
    flow = normflows.NormalizingFlow(normflows.distributions.DiagGaussian(columns, trainable=False), layers)
    return Peer(flow.to(device), flow.log_prob, lambda n: flow.sample(n)[0])


PEERS = {"zuko": zuko_peer, "nflows": nflows_peer, "normflows": normflows_peer}
