"""One contract for every layer, in float32, with perturbed weights, in the tails, with and without gaps."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import norm

from flowgauge.models.engines import onnx_runtime, torchscript
from flowgauge.models.flow import Flow
from flowgauge.models.image.glow import multiscale_flow
from flowgauge.models.layers import (
    ActNorm,
    Affine,
    Autoregressive,
    Continuous,
    Convolution1x1,
    ConvolutionalCoupling,
    Coupling,
    ImageActNorm,
    Inverted,
    LULinear,
    Monotone,
    Planar,
    Spline,
    Split,
    Squeeze,
)
from flowgauge.models.layers.weights import seeded


class Wiggle(Monotone):
    def function(self, z):
        return z + 0.4 * torch.sin(2 * z)

    def derivative(self, z):
        return 1 + 0.8 * torch.cos(2 * z)


LAYERS = {
    "actnorm": lambda columns, context: ActNorm(columns),
    "linear": lambda columns, context: LULinear(columns),
    "affine coupling": lambda columns, context: Coupling(columns, Affine(), 8, context),
    "spline coupling": lambda columns, context: Coupling(columns, Spline(), 8, context, flip=True),
    "affine maf": lambda columns, context: Autoregressive(columns, Affine(), 8, context, flip=True),
    "spline maf": lambda columns, context: Autoregressive(columns, Spline(), 8, context),
    "affine iaf": lambda columns, context: Inverted(Autoregressive(columns, Affine(), 8, context)),
    "spline iaf": lambda columns, context: Inverted(Autoregressive(columns, Spline(), 8, context, flip=True)),
    "planar": lambda columns, context: Planar(columns, context),
    "continuous": lambda columns, context: Continuous(columns, 8, context, steps=16),
    "monotone": lambda columns, context: Wiggle(),
}
# A row is a flattened image of the shape given, with no gaps and no context.
IMAGE_LAYERS = {
    "image actnorm": ((2, 3, 3), ImageActNorm),
    "1x1 convolution": ((2, 3, 4), Convolution1x1),
    "convolutional coupling": ((3, 4, 3), lambda shape: ConvolutionalCoupling(shape, 4)),
    "linear convolutional coupling": ((3, 2, 4), lambda shape: ConvolutionalCoupling(shape, 0)),
    "squeeze": ((2, 4, 3), Squeeze),
    "split": ((2, 3, 4), lambda shape: Split(shape, ConvolutionalCoupling((2, 3, 2), 4))),
    "grey glow": ((4, 8, 1), lambda shape: multiscale_flow(shape, 2, 1, 4)),
    "colour glow": ((4, 4, 3), lambda shape: multiscale_flow(shape, 2, 1, 4)),
}


def each_layer(*widths):
    cases = list(itertools.product(LAYERS, widths, [False, True]))
    cases += [(name, math.prod(shape), False) for name, (shape, _) in IMAGE_LAYERS.items()]
    return pytest.mark.parametrize(("name", "columns", "conditional"), cases)


def make(name, columns, conditional):
    """The layer, and arguments for it whose last rows lie far out."""
    generator = torch.Generator().manual_seed(columns)
    with seeded(0):
        shape, build = IMAGE_LAYERS.get(name, (None, None))
        layer = build(shape) if shape else LAYERS[name](columns, 2 * conditional)
    for parameter in layer.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    x = torch.randn(16, columns, generator=generator) * torch.tensor([1.0] * 12 + [3, 5, 10, 20])[:, None]
    if not conditional:
        return layer.eval(), x, None, None
    present = (torch.rand(x.shape, generator=generator) < 0.7).float()
    return layer.eval(), x * present, torch.randn(16, 2, generator=generator), present


@each_layer(1, 2, 3, 5)
def test_round_trip_and_log_det(name, columns, conditional):
    layer, x, context, present = make(name, columns, conditional)
    x.requires_grad_()
    y, log_det = layer(x, context, present)
    back, inverse_log_det = layer.inverse(y, context, present)
    torch.testing.assert_close(back, x, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(inverse_log_det, -log_det, rtol=1e-3, atol=2e-3)

    rows = [torch.autograd.grad(y[:, index].sum(), x, retain_graph=True)[0] for index in range(columns)]
    jacobian = torch.stack(rows, 1)
    if present is not None:
        assert not y[present == 0].any()
        jacobian = jacobian * present[:, None] + torch.diag_embed(1 - present)
    torch.testing.assert_close(
        log_det.expand(len(x)), jacobian.double().slogdet()[1].float(), rtol=1e-3, atol=2e-3
    )


class BothWays(torch.nn.Module):
    """Takes x, the context and the mask as one matrix."""

    def __init__(self, layer, conditional):
        super().__init__()
        self.layer, self.conditional = layer, conditional

    def forward(self, packed):
        x, context, present = packed.split([3, 2, 3], 1) if self.conditional else (packed, None, None)
        return *self.layer(x, context, present), *self.layer.inverse(x, context, present)


@each_layer(3)
def test_exports_agree(name, columns, conditional):
    layer, x, context, present = make(name, columns, conditional)
    if name == "continuous":
        layer.steps = 2
    packed = torch.cat([x, context, present], 1) if conditional else x
    with torch.no_grad():
        wanted = BothWays(layer, conditional)(packed)
        scripted = BothWays(torchscript.load(torchscript.dump(layer, methods=())), conditional)(packed)
    graph = onnx_runtime.convert(BothWays(layer, conditional), "forward", packed[:3].numpy())
    for from_script, from_onnx, value in zip(
        scripted, onnx_runtime.OnnxEngine(graph)(packed.numpy()), wanted, strict=True
    ):
        torch.testing.assert_close(from_script, value)
        np.testing.assert_allclose(from_onnx, value, rtol=2e-4, atol=2e-4)


def test_wide_autoregressive_layers_go_in_blocks():
    layer, x, _, _ = make("affine maf", 70, False)
    x = x[:12]
    torch.testing.assert_close(layer.inverse(layer(x)[0])[0], x, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("sharpness", [0.0, 1.0, 30.0])
def test_spline_inverts_at_its_knots_and_has_gradients_outside_its_box(sharpness):
    spline = Spline()
    bias = sharpness * torch.randn(spline.size, 1, generator=torch.Generator().manual_seed(0))
    bias.requires_grad_()
    weight = torch.zeros(spline.size, 1, 1)
    knots, unit = spline.knots(torch.zeros(1, 1), weight[8:16], bias[8:16])
    y = torch.cat([(knots / unit).detach(), torch.tensor([[-1e6], [4.001], [1e6]])])
    x, log_slope = spline.inverse(y, torch.zeros(len(y), 1), weight, bias)
    again, forward_log_slope = spline(x, torch.zeros(len(y), 1), weight, bias)
    torch.testing.assert_close(again, y, rtol=1e-5, atol=1e-3)
    (log_slope.sum() + forward_log_slope.sum() + again.sum()).backward()
    assert log_slope.isfinite().all() and bias.grad.isfinite().all()


@pytest.mark.parametrize("strength", [-50.0, -0.9, 0.0, 3.0, 20.0, 100.0, 1000.0])
def test_planar_inverts_when_strongly_bent(strength):
    layer = Planar(2)
    layer.w.data, layer.u.data = torch.tensor([[1.0, 0.0]]), torch.tensor([[strength, 1.0]])
    x = torch.linspace(-12, 12, 2002).view(-1, 2)
    torch.testing.assert_close(layer.inverse(layer(x)[0])[0], x, rtol=0, atol=max(2e-4, 1e-6 * strength))


@pytest.mark.parametrize("heavy_tails", [False, True])
def test_a_linear_layer_starts_by_whitening_gaussian_columns_and_those_that_others_fix(heavy_tails):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(4000, 30, generator=generator)
    if heavy_tails:
        x *= torch.randn(4000, 1, generator=generator).exp()
    x[:, 1] = 0.8 * x[:, 0] + 0.6 * x[:, 1]
    x[:, 3] = x[:, 2] + 0.01 * x[:, 3]
    layer = LULinear(30)
    layer.initialise(x / x.std(0))
    correlation = layer(x / x.std(0))[0].T.corrcoef()
    assert abs(correlation[2, 3]) < 0.1
    assert correlation[0, 1].item() == pytest.approx(0.8 if heavy_tails else 0, abs=0.1)


def test_a_users_own_monotone_function_gives_its_density():
    density = Flow([Wiggle()]).log_prob(torch.tensor([[0.0], [1.5]])).exp()
    roots = np.array([brentq(lambda z, x=x: z + 0.4 * math.sin(2 * z) - x, -5, 5) for x in (0, 1.5)])
    np.testing.assert_allclose(density, norm.pdf(roots) / (1 + 0.8 * np.cos(2 * roots)), rtol=1e-5)
    assert density.tolist() == pytest.approx([0.2216, 0.5310], abs=5e-5)
