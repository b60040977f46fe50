"""The modules of inputs that are judged by what a pretrained encoder makes of them."""

import copy
from typing import Self

from torch import Tensor, nn

from flowgauge.models.engines import torchscript
from flowgauge.models.layers.weights import under
from flowgauge.models.manifest import Manifest
from flowgauge.models.table import module as table


class AroundEncoder(nn.Module):
    """A module that holds a network from `transformers`. A subclass gives `traced` and `evaluate`."""

    def traced(self) -> tuple[str, Tensor]:
        """The name of the part that holds the network, and an input to trace that part with."""
        raise NotImplementedError

    def __prepare_scriptable__(self) -> Self:
        """TorchScript cannot compile transformers' Python, so it gets a copy that holds a trace of it."""
        name, example = self.traced()
        trace = torchscript.freeze(getattr(self, name), "forward", example)
        # A trace holds its weights as constants, which only loading puts on a device.
        loaded = torchscript.load(torchscript.dump(trace), next(self.buffers()).device)
        twin = copy.copy(self)
        twin._modules = self._modules | {name: loaded}
        return twin

    def evaluate(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.evaluate(inputs)

    def log_prob(self, inputs: Tensor) -> Tensor:
        return self.evaluate(inputs)[0]

    def score(self, inputs: Tensor) -> Tensor:
        return self.evaluate(inputs)[1]


class EncodedModule(AroundEncoder):
    """An encoder in front of a table model.

    `embedder` gives a tuple whose first entry is the float64 rows that `detector` takes.
    """

    def __init__(self, embedder: nn.Module, detector: table.TableModule) -> None:
        super().__init__()
        self.embedder = embedder
        self.detector = detector

    def embed(self, inputs: Tensor) -> Tensor:
        return self.embedder(inputs)[0]

    def evaluate(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.detector(self.embed(inputs))

    def log_prob(self, inputs: Tensor) -> Tensor:
        return self.detector.log_prob(self.embed(inputs))

    def score(self, inputs: Tensor) -> Tensor:
        return self.detector(self.embed(inputs))[1]


def rebuild_detector(manifest: Manifest, weights: dict[str, Tensor]) -> table.TableModule:
    """The table model of a saved encoded model."""
    return table.rebuild({**manifest, **manifest["embedding"]}, under(weights, "detector."))
