"""Invertible layers, and the parts they are made of. `Layer` states the contract."""

from flowgauge.models.layers.actnorm import ActNorm
from flowgauge.models.layers.affine import Affine
from flowgauge.models.layers.autoregressive import Autoregressive
from flowgauge.models.layers.base import Inverted, Layer
from flowgauge.models.layers.continuous import Continuous
from flowgauge.models.layers.coupling import Coupling
from flowgauge.models.layers.linear import LULinear
from flowgauge.models.layers.monotone import Monotone
from flowgauge.models.layers.planar import Planar
from flowgauge.models.layers.spatial.convolutional import ConvolutionalCoupling
from flowgauge.models.layers.spatial.multiscale import Split, Squeeze
from flowgauge.models.layers.spatial.pixelwise import Convolution1x1, ImageActNorm
from flowgauge.models.layers.spline import Spline

__all__ = [
    "ActNorm",
    "Affine",
    "Autoregressive",
    "Continuous",
    "Convolution1x1",
    "ConvolutionalCoupling",
    "Coupling",
    "ImageActNorm",
    "Inverted",
    "LULinear",
    "Layer",
    "Monotone",
    "Planar",
    "Spline",
    "Split",
    "Squeeze",
]
