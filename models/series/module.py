"""The module that is exported for a time series. Its rows are windows."""

import torch
from torch import Tensor, nn

from flowgauge.models.families.base import Architecture
from flowgauge.models.layers.weights import seeded, under
from flowgauge.models.manifest import Manifest
from flowgauge.models.migrations import upgrade_series_weights
from flowgauge.models.series.channels import Channels
from flowgauge.models.series.density import Innovations, SeriesDensity
from flowgauge.models.series.forecaster import Forecaster
from flowgauge.models.series.schema import SeriesSchema
from flowgauge.models.series.scoring.format2 import Format2Scorer
from flowgauge.models.series.scoring.neighbours import Neighbours
from flowgauge.models.series.scoring.scorer import Scorer
from flowgauge.models.series.scoring.statistics import Statistics
from flowgauge.models.table.density.joint import TableDensity
from flowgauge.models.table.schema import TableSchema


class SeriesModule(nn.Module):
    def __init__(
        self,
        channels: Channels,
        forecaster: Forecaster,
        statistics: Statistics,
        neighbours: Neighbours,
        scorer: Scorer | Format2Scorer,
        density: SeriesDensity,
    ) -> None:
        super().__init__()
        self.channels, self.forecaster, self.statistics = channels, forecaster, statistics
        self.neighbours, self.scorer, self.density = neighbours, scorer, density

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        return self.evaluate(windows)

    def evaluate(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        signals = self.channels(windows)
        forecast = self.forecaster(signals)
        log_prob, novelties = self.density(windows, signals, forecast)
        return log_prob, self.scorer(self.neighbours(self.statistics(signals, forecast)), novelties).double()

    def log_prob(self, windows: Tensor) -> Tensor:
        signals = self.channels(windows)
        return self.density(windows, signals, self.forecaster(signals))[0]

    def score(self, windows: Tensor) -> Tensor:
        return self.evaluate(windows)[1]

    def sample(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """From noise followed by a window, new cells for its newest reading, and their `log_prob`."""
        noise, windows = inputs[:, : self.density.noise_width], inputs[:, self.density.noise_width :]
        signals = self.channels(windows)
        return self.density.sample(noise, windows, signals, self.forecaster(signals))

    def evidence(self, windows: Tensor) -> list[Tensor]:
        """What `explain.py` makes reasons from."""
        signals = self.channels(windows)
        forecast = self.forecaster(signals)
        found = self.neighbours(self.statistics(signals, forecast))
        expected = torch.cat([forecast.mean[:, :, :1], -signals.level], 2).double()
        return [
            self.scorer.parts(found),
            found.centred / self.scorer.spreads,
            found.centred,
            found.squares,
            forecast.errors,
            signals.baseline + expected * signals.unit,
        ]


def rebuild(manifest: Manifest, weights: dict[str, Tensor]) -> SeriesModule:
    """The plain torch module of a saved version, from its manifest and weights, to export again."""
    weights = upgrade_series_weights(weights)
    schema = SeriesSchema.from_manifest(manifest["schema"])
    channels = Channels(under(weights, "channels."), schema.history_rows + 1, schema.reading_width)
    forecaster = Forecaster(under(weights, "forecaster."))
    inner_columns = TableSchema.from_manifest(manifest["innovations"]).columns
    with seeded(0):
        inner = TableDensity(inner_columns, Architecture(**manifest["density"]["architecture"]))
    inner.flow.restore(manifest["density"])
    innovations = Innovations(schema.columns, channels.sources, schema.pace.steps[0])
    scorer = Format2Scorer if manifest["scorer"]["name"] == Format2Scorer.name else Scorer
    module = SeriesModule(
        channels,
        forecaster,
        Statistics(under(weights, "statistics."), schema.history_rows, forecaster.lags),
        Neighbours(under(weights, "neighbours.")),
        scorer(under(weights, "scorer.")),
        SeriesDensity(schema.columns, innovations, inner),
    )
    module.load_state_dict(weights)
    return module.eval()
