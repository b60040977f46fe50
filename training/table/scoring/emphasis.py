"""Decide, from the fitting rows alone, how much each feature counts in the score."""

import torch
from torch import Tensor

from flowgauge.models.table.scoring.features import arcsinh

# Chosen on the OddBench and ADBench tables, and on scikit-learn's digits.
BY_SKEW, BY_KURTOSIS, BY_VALUES, BY_CORRELATION, BY_TIES = 0.18, 0.14, 0.07, 0.3, -0.9
MAX_PARTNERS = 256  # the features that correlations are sought with


def fit_emphasis(features: Tensor) -> Tensor:
    """A factor for each feature's squared differences. Their geometric mean is 1.

    Anomalies show most in features that are skewed, have long tails, take many values or follow another.
    One that is nearly always the same counts for less, since standardising has magnified it already.
    """
    plain, drawn_in = (_standardised(values.double()) for values in (features, arcsinh(features)))
    correlations = (drawn_in.T @ drawn_in[:, :MAX_PARTNERS] / len(features)).fill_diagonal_(0)
    distinct = features.sort(0).values.diff(dim=0).count_nonzero(0) + 1
    logs = (
        BY_SKEW * (plain**3).mean(0).abs().log1p().clamp(max=2.5)
        + BY_KURTOSIS * ((drawn_in**4).mean(0) + 0.5).log().clamp(max=3.5)
        + BY_VALUES * distinct.log()
        + BY_CORRELATION * correlations.abs().amax(1)
        + BY_TIES * (features == features.median(0).values).double().mean(0) ** 4
    )
    # Constants would shift the mean, and so how much the others count.
    varies = distinct > 1
    return torch.where(varies, logs - logs[varies].mean(), 0.0).exp().float()


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean(0)) / (values.std(0, correction=0) + 1e-9)
