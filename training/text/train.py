"""From normal texts to a calibrated model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowgauge.models.errors import InputError
from flowgauge.models.manifest import Manifest
from flowgauge.models.model import Model
from flowgauge.models.text.module import TextField, TextModule
from flowgauge.models.text.schema import TextSchema
from flowgauge.models.text.scorer import Illegible, TextScorer
from flowgauge.training.encoded import progress_bar
from flowgauge.training.near_copies import find_clumps
from flowgauge.training.options import Options
from flowgauge.training.provenance import remember
from flowgauge.training.record import calibrate
from flowgauge.training.split import LEAST_GROUPS, Split, check_size
from flowgauge.training.text.embedding import Embedder, fit_embedding_density
from flowgauge.training.text.examples import Texts
from flowgauge.training.text.scorer import cross_fit_scorer

# With more folds each is more like the final model, which brings the rate closer to the one asked for.
FOLDS, FOLDS_OF_MANY, MANY_TEXTS = 10, 5, 3000


def assign_folds(count: int, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """A number from 0 for each text, which those of one group share."""
    owners = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    if owners.max() + 1 < LEAST_GROUPS:
        raise InputError(
            f"the texts must come from at least {LEAST_GROUPS} groups, but there are {owners.max() + 1}"
        )
    folds = FOLDS if count < MANY_TEXTS else FOLDS_OF_MANY
    return np.random.default_rng(seed).permutation(owners.max() + 1)[owners] % folds


def kin(embeddings: Tensor, groups: np.ndarray | None, numbers: np.ndarray) -> np.ndarray | None:
    """The groups of the texts with these `numbers`; or else their clumps, if most have a near copy."""
    return find_clumps(embeddings.numpy()) if groups is None else groups[numbers]


def split_texts(texts: Texts, options: Options) -> Split:
    """Always in folds: a text that is missing from the references costs more than the folds take."""
    check_size(len(texts), options.false_alarm_rate)
    folds, numbers = assign_folds(len(texts), texts.groups, options.seed), np.arange(len(texts))
    parts = [Split(numbers[folds != fold], numbers[folds == fold]) for fold in np.unique(folds)]
    reason = "at random" if texts.groups is None else "by group, so that the rate holds for new groups"
    return Split(numbers, numbers[:0], parts, reason, texts.groups)


def fit_scorer(
    embeddings: Tensor, folds: np.ndarray, classes: np.ndarray | None, options: Options
) -> tuple[TextScorer, np.ndarray]:
    steps = progress_bar("calibrating", int(folds.max()) + 1, "fold", options.progress)
    return cross_fit_scorer(embeddings, folds, classes, options.seed, steps)


def train_texts(texts: Texts, split: Split, options: Options) -> Model:
    embedder, ((name, strings),) = Embedder(options), texts.columns.items()
    schema = TextSchema(embedder.tokenizer, name if texts.source_names else None)
    embeddings, folds = embedder(strings), np.empty(len(texts), dtype=np.int64)
    if split.groups is None and (clumps := find_clumps(embeddings.numpy())) is not None:
        split = split_texts(replace(texts, groups=clumps), options)
        split = replace(split, reason="with near copies kept together")
    for number, fold in enumerate(split.folds):
        folds[fold.held_out] = number
    scorer, scores = fit_scorer(embeddings, folds, texts.classes, options)
    density = fit_embedding_density(embeddings, options)
    calibration, training, _ = calibrate(texts, split, options, density.curve, scores, split.fitting)
    tokens = embedder.tokenizer(strings)
    training["fitted_rows"] = remember(tokens, split.fitting)
    manifest: Manifest = {
        "schema": schema.to_manifest(),
        "backbone": embedder.to_manifest(embeddings.shape[1]),
        "density": density.entry,
        "scorer": {"name": scorer.name},
        "calibration": calibration.to_manifest(),
        "training": training,
    }
    field = TextField(density.module, scorer, Illegible.fit(embedder.tokenizer, torch.from_numpy(tokens)))
    module = TextModule(embedder.tokenizer, embedder.encoder, field)
    return Model(module, manifest, device=str(embedder.device))
