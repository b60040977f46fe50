"""Time series in training."""

from flowgauge.training.pipeline import Pipeline
from flowgauge.training.series.examples import open_series, split_in_stretches
from flowgauge.training.series.report import report_section
from flowgauge.training.series.train import train_series

PIPELINE = Pipeline(
    recognises=lambda data, options: options.time is not None,
    open=open_series,
    split=split_in_stretches,
    train=train_series,
    report_values=report_section,
)
