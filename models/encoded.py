"""An encoder in front of a table model: the module of any input that is judged by its embedding."""

from torch import Tensor, nn

from flowgauge.models.manifest import Manifest
from flowgauge.models.table import module as table


class EncodedModule(nn.Module):
    """`embedder` gives a tuple whose first entry is the float64 rows that `detector` takes."""

    def __init__(self, embedder: nn.Module, detector: table.TableModule) -> None:
        super().__init__()
        self.embedder = embedder
        self.detector = detector

    def embed(self, inputs: Tensor) -> Tensor:
        return self.embedder(inputs)[0]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.evaluate(inputs)

    def evaluate(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.detector(self.embed(inputs))

    def log_prob(self, inputs: Tensor) -> Tensor:
        return self.detector.log_prob(self.embed(inputs))

    def score(self, inputs: Tensor) -> Tensor:
        return self.detector(self.embed(inputs))[1]


def rebuild_detector(manifest: Manifest, weights: dict[str, Tensor]) -> table.TableModule:
    """The table model of a saved encoded model."""
    own = {key.removeprefix("detector."): weights[key] for key in weights if key.startswith("detector.")}
    embedding = manifest["embedding"]
    return table.rebuild({**manifest, "schema": embedding["schema"], "density": embedding["density"]}, own)
