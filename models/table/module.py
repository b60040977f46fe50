"""The module that is exported for a table: a density and a scorer behind the public methods."""

from typing import Any

from torch import Tensor, nn

from flowgauge.models.families.base import Architecture
from flowgauge.models.layers.weights import seeded
from flowgauge.models.manifest import Manifest
from flowgauge.models.migrations import upgrade_manifest, upgrade_weights
from flowgauge.models.table.density.joint import TableDensity
from flowgauge.models.table.schema import TableSchema
from flowgauge.models.table.scoring import format1
from flowgauge.models.table.scoring.ensemble import EnsembleScorer
from flowgauge.models.table.scoring.labelled import Forest, LabelledScorer
from flowgauge.models.table.scoring.likelihood import LikelihoodScorer
from flowgauge.models.table.scoring.state import tensors_of

SCORERS: dict[str, Any] = {scorer.name: scorer for scorer in (LikelihoodScorer, EnsembleScorer)}


class TableModule(nn.Module):
    def __init__(self, density: TableDensity, scorer: nn.Module) -> None:
        super().__init__()
        self.density = density
        self.scorer = scorer

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.evaluate(rows)

    def evaluate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """`log_prob` and `score` in one pass."""
        cells, context, unseen, far = self.density.split(rows)
        log_prob = self.density(cells, context)
        return log_prob.double(), self.scorer(rows, cells, log_prob, unseen, far)

    def log_prob(self, rows: Tensor) -> Tensor:
        cells, context, _, _ = self.density.split(rows)
        return self.density(cells, context).double()

    def score(self, rows: Tensor) -> Tensor:
        return self.evaluate(rows)[1]

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        rows, log_prob = self.density.sample(noise)
        return rows, log_prob.double()

    def encode(self, rows: Tensor) -> list[Tensor]:
        return self.density.path(rows, False)

    def decode(self, latent: Tensor) -> list[Tensor]:
        return self.density.path(latent, True)


def rebuild(manifest: Manifest, weights: dict[str, Tensor]) -> TableModule:
    """The plain torch module of a saved version, from its manifest and weights, to export again."""
    manifest, weights = upgrade_manifest(manifest), upgrade_weights(weights)
    columns = TableSchema.from_manifest(manifest["schema"]).columns
    with seeded(0):
        density = TableDensity(columns, Architecture(**manifest["density"]["architecture"]))
    density.flow.restore(manifest["density"])
    name, owner = manifest["scorer"]["name"], "scorer.unlabelled." if "scorer.floor" in weights else "scorer."
    state = {key.removeprefix(owner): value for key, value in weights.items() if key.startswith(owner)}
    scorer = format1.scorer(name, state) or SCORERS[name].from_state(state)
    if forest := tensors_of(weights, "scorer.forest"):
        scorer = LabelledScorer(scorer, Forest(**forest), **tensors_of(weights, "scorer"))
    module = TableModule(density, scorer)
    module.load_state_dict(weights)
    return module.eval()
