"""Time series in the offline jobs."""

from flowgauge.training.pipeline import Pipeline
from flowgauge.training.series.events import EventFinder
from flowgauge.training.series.examples import open_series, split_in_stretches
from flowgauge.training.series.report import report_section
from flowgauge.training.series.streaming import read_windows
from flowgauge.training.series.train import train_series

PIPELINE = Pipeline(
    recognises=lambda data, options: options.time is not None,
    open=open_series,
    split=split_in_stretches,
    train=train_series,
    report_values=report_section,
    read_batches=read_windows,
    read_batches_after=read_windows,
    events=EventFinder,
)
