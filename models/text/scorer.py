"""How unusual a text's embedding is, and how badly it goes with the other cells of its row."""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from flowgauge.models.text.tokenizer import PADDING, Tokenizer


class TextScorer(nn.Module):
    """A weighted sum of three signals, in standard deviations above that of a usual text.

    1. The mean cosine distance to the nearest `references`, which are embeddings of training texts.
    2. The distance to the nearest of their `prototypes`: each reference averaged with its own neighbours,
       which keeps what it is about and loses its accidents of wording.
    3. The doubt of linear classifiers as to which topic the text is on. A text can be near several
       topics and belong to none. `topics` is [features, classifiers, topics].
    """

    name = "neighbours and topics"
    candidates: Final[int] = 16  # the nearest references, whose prototypes are tried
    # A training text is never flagged, however often it comes back. The ceiling that sees to that rises so
    # fast with the distance that it lowers no other high score.
    ceiling_slope: Final[float] = 25.0

    def __init__(
        self,
        references: Tensor,
        prototypes: Tensor,
        neighbours: Tensor,
        centre: Tensor,
        topics: Tensor,
        topic_bias: Tensor,
        usual: Tensor,
        gains: Tensor,
    ) -> None:
        super().__init__()
        self.references, self.prototypes = nn.Buffer(references), nn.Buffer(prototypes)
        self.centre = nn.Buffer(centre)
        self.topics, self.topic_bias = nn.Buffer(topics), nn.Buffer(topic_bias)
        self.usual, self.gains = nn.Buffer(usual), nn.Buffer(gains)
        self.neighbours, self.averaged = nn.Buffer(neighbours), int(neighbours)
        self.searched = min(self.candidates, len(references))

    def signals(self, embeddings: Tensor) -> Tensor:
        """The three signals, and then the distance to the very nearest reference."""
        points = normalize(embeddings, dim=1)
        nearest = (points @ self.references.t()).topk(self.searched, dim=1)[1]
        # From differences, because one minus a cosine loses most of its digits when texts are alike.
        near = (self.references[nearest[:, : self.averaged]] - points[:, None]).square().sum(2) / 2
        typical = (self.prototypes[nearest] - points[:, None]).square().sum(2) / 2
        chances = class_log_probs(points, self.centre, self.topics, self.topic_bias)
        return torch.stack([near.mean(1), typical.amin(1), -chances.amax(2).mean(1), near[:, 0]], 1)

    def combine(self, signals: Tensor) -> Tensor:
        score = ((signals[:, :3] - self.usual) * self.gains).sum(1)
        return torch.minimum(score, self.ceiling_slope * self.gains[0] * signals[:, 3])

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.combine(self.signals(embeddings))


class Illegible(nn.Module):
    """What to add to the score of a text that is empty, or in a script that the vocabulary lacks.

    Its embedding says nothing of it, and lies near those of vague texts such as "hmm". The charge starts at
    `usual`, which no training text exceeds. `frame` counts the special tokens and those of the prompt.
    """

    least_share: Final[float] = 0.3  # of unknown tokens; an emoji after a few words stays below it
    empty_share: Final[float] = 2.0
    slope: Final[float] = 8.0

    def __init__(self, unknown: Tensor, frame: Tensor, usual: Tensor) -> None:
        super().__init__()
        self.unknown, self.frame, self.usual = nn.Buffer(unknown), nn.Buffer(frame), nn.Buffer(usual)

    @classmethod
    def fit(cls, tokenizer: Tokenizer, tokens: Tensor) -> "Illegible":
        unknown = PADDING - 1 if tokenizer.unknown is None else tokenizer.unknown
        fitted = cls(torch.tensor(unknown), (torch.from_numpy(tokenizer([""])) >= 0).sum(), torch.zeros(()))
        fitted.usual.copy_(fitted.shares(tokens).max().clamp(min=cls.least_share))
        return fitted

    def shares(self, tokens: Tensor) -> Tensor:
        own = ((tokens >= 0).long().sum(1) - self.frame).float()
        unknown = (tokens.long() == self.unknown).float().sum(1)
        return unknown / own.clamp(min=1) + self.empty_share * (own < 1).float()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.slope * (self.shares(tokens) - self.usual).relu()


class Mismatch(nn.Module):
    """The most, in nats, by which a row's text makes one of its cells less likely.

    Each of `columns` is cut into bins at its `edges`, with bin 0 for a gap. A linear classifier tells the bin
    from the text.
    """

    def __init__(
        self, columns: Tensor, edges: Tensor, log_shares: Tensor, centre: Tensor, weights: Tensor
    ) -> None:
        super().__init__()
        self.columns, self.edges = nn.Buffer(columns), nn.Buffer(edges)
        self.log_shares = nn.Buffer(log_shares)
        self.centre, self.weights = nn.Buffer(centre), nn.Buffer(weights)

    def by_column(self, embeddings: Tensor, cells: Tensor) -> Tensor:
        chances = class_log_probs(normalize(embeddings, dim=1), self.centre, self.weights, self.log_shares)
        bins = bins_of(cells[:, self.columns], self.edges)
        return (self.log_shares - chances).gather(2, bins[:, :, None])[:, :, 0]

    def forward(self, embeddings: Tensor, cells: Tensor) -> Tensor:
        return self.by_column(embeddings, cells).amax(1)


def bins_of(cells: Tensor, edges: Tensor) -> Tensor:
    """Each column's first edge is minus infinity, which all but a gap exceed."""
    return (cells[:, :, None] > edges).long().sum(2)


def class_log_probs(points: Tensor, centre: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """[texts, classifiers, classes]"""
    logits = normalize(points - centre, dim=1, eps=1e-3) @ weights.flatten(1)
    return (logits.reshape(-1, bias.size(0), bias.size(1)) + bias).log_softmax(2)
