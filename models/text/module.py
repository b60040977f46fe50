"""The modules exported for texts. A row holds a table's other cells, if any, and then each text's tokens."""

from typing import Final

import torch
from torch import Tensor, nn

from flowgauge.models.encoded import AroundEncoder
from flowgauge.models.families.base import Architecture
from flowgauge.models.layers.weights import derived, seeded, under
from flowgauge.models.manifest import DensityEntry, Manifest
from flowgauge.models.migrations import upgrade_manifest, upgrade_weights
from flowgauge.models.table import module as table
from flowgauge.models.table.column import Column
from flowgauge.models.table.density.joint import TableDensity
from flowgauge.models.text.backbone import build_encoder
from flowgauge.models.text.scorer import Illegible, Mismatch, TextScorer
from flowgauge.models.text.tokenizer import Tokenizer

# Of a feature's spread. Embeddings lie on a sphere or a plane, where a density would grow without bound.
DITHER = 0.1


def feature_columns(count: int) -> list[Column]:
    return [Column(str(index), continuous=True, resolution=DITHER) for index in range(count)]


class EmbeddingDensity(nn.Module):
    """A flow over the standardised features, as a density of the embedding itself."""

    def __init__(self, mean: Tensor, deviation: Tensor, features: TableDensity) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(mean), nn.Buffer(deviation)
        self.features = features

    def forward(self, embeddings: Tensor) -> Tensor:
        cells, context, _, _ = self.features.split(((embeddings - self.mean) / self.deviation).double())
        return (self.features(cells, context) - self.deviation.log().sum()).double()


class _Encoding(AroundEncoder):
    def __init__(self, tokenizer: Tokenizer, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.example = derived(torch.from_numpy(tokenizer.example(3)))

    def traced(self) -> tuple[str, Tensor]:
        return "encoder", self.example.cpu()


class TextField(nn.Module):
    """One text of a row. Only beside other columns can it have a `mismatch`."""

    def __init__(
        self,
        density: EmbeddingDensity,
        scorer: TextScorer,
        illegible: Illegible,
        mismatch: Mismatch | None = None,
    ) -> None:
        super().__init__()
        self.density, self.scorer, self.illegible, self.mismatch = density, scorer, illegible, mismatch

    def forward(self, tokens: Tensor, embeddings: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """`log_prob`, and a column for each of its scores."""
        scores = [self.scorer(embeddings) + self.illegible(tokens)]
        if self.mismatch is not None:
            scores.append(self.mismatch(embeddings, cells))
        return self.density(embeddings), torch.stack(scores, 1).double()


class TextModule(_Encoding):
    def __init__(self, tokenizer: Tokenizer, encoder: nn.Module, field: TextField) -> None:
        super().__init__(tokenizer, encoder)
        self.field = field

    def evaluate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        log_prob, scores = self.field(rows, self.encoder(rows)[0], rows[:, :0])
        return log_prob, scores[:, 0]


class RecordModule(_Encoding):
    """The density is the product of the parts'. The score is a soft maximum of theirs, once on one scale.

    A text that has no tokens at all counts for nothing in the score, which lets reasons try cells cheaply.
    """

    cell_count: Final[int]
    max_tokens: Final[int]

    def __init__(
        self,
        tokenizer: Tokenizer,
        encoder: nn.Module,
        fields: list[TextField],
        cells: table.TableModule | None,
        usual: Tensor,
        gains: Tensor,
    ) -> None:
        super().__init__(tokenizer, encoder)
        self.fields, self.cells = nn.ModuleList(fields), cells
        self.cell_count = 0 if cells is None else len(cells.density.order)
        self.max_tokens = tokenizer.max_tokens
        self.usual, self.gains = nn.Buffer(usual), nn.Buffer(gains)

    def evaluate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        cells, tokens = rows[:, : self.cell_count], rows[:, self.cell_count :].reshape(-1, self.max_tokens)
        embeddings = self.encoder(torch.cat([tokens[:, :1].clamp(min=0), tokens[:, 1:]], 1))[0]
        embeddings = embeddings.reshape(-1, len(self.fields), embeddings.size(1))
        tokens = tokens.reshape(-1, len(self.fields), self.max_tokens)
        log_probs, scores = [], []
        for index, field in enumerate(self.fields):
            log_prob, own = field(tokens[:, index], embeddings[:, index], cells)
            log_probs.append(log_prob)
            scores.append(own - 1e6 * (tokens[:, index, :1] < 0).double())
        if self.cells is not None:
            log_prob, score = self.cells(cells)
            log_probs.append(log_prob)
            scores.append(score[:, None])
        return torch.stack(log_probs).sum(0), self.combine(torch.cat(scores, 1))

    def combine(self, scores: Tensor) -> Tensor:
        nats = (scores - self.usual) * self.gains
        highest = nats.amax(1)
        return highest + (nats - highest[:, None]).clamp(min=-50).float().exp().sum(1).log().double()


def rebuild(manifest: Manifest, weights: dict[str, Tensor]) -> TextModule | RecordModule:
    """The plain torch module of a saved version, from its manifest and weights, to export again."""
    manifest, weights = upgrade_manifest(manifest), upgrade_weights(weights)
    backbone, schema = manifest["backbone"], manifest["schema"]
    tokenizer, encoder = Tokenizer(**schema["tokenizer"]), build_encoder(backbone["layout"])

    def field(prefix: str, entry: DensityEntry) -> TextField:
        mean, deviation = weights[prefix + "density.mean"], weights[prefix + "density.deviation"]
        with seeded(0):
            features = TableDensity(feature_columns(len(mean)), Architecture(**entry["architecture"]))
        features.flow.restore(entry)
        return TextField(
            EmbeddingDensity(mean, deviation, features),
            TextScorer(**under(weights, prefix + "scorer.")),
            Illegible(**under(weights, prefix + "illegible.")),
            Mismatch(**mismatch) if (mismatch := under(weights, prefix + "mismatch.")) else None,
        )

    module: TextModule | RecordModule
    if "texts" not in schema:
        module = TextModule(tokenizer, encoder, field("field.", manifest["density"]))
    else:
        fields = [field(f"fields.{at}.", entry) for at, entry in enumerate(backbone["densities"])]
        cells = None
        if schema["table"] is not None:
            beside: Manifest = {**manifest, **backbone["beside"], "schema": schema["table"]}
            cells = table.rebuild(beside, under(weights, "cells."))
        module = RecordModule(tokenizer, encoder, fields, cells, weights["usual"], weights["gains"])
    module.load_state_dict(weights)
    return module.eval()
