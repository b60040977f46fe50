"""Time series in files."""

from flowgauge.training.offline.formats import Formats
from flowgauge.training.series.events import EventFinder
from flowgauge.training.series.streaming import read_windows

FORMATS = Formats(read_batches=read_windows, read_batches_after=read_windows, events=EventFinder)
