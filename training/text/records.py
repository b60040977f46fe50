"""From a table with texts beside its other columns to a calibrated model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from flowgauge.models.calibration import SegmentedCalibration
from flowgauge.models.errors import InputError
from flowgauge.models.manifest import Manifest
from flowgauge.models.model import Model
from flowgauge.models.text.module import RecordModule, TextField
from flowgauge.models.text.records import RecordSchema
from flowgauge.models.text.scorer import Illegible, TextScorer
from flowgauge.training.options import Options
from flowgauge.training.provenance import MAX_FITTED_ROWS, remember
from flowgauge.training.record import calibrate
from flowgauge.training.split import Split
from flowgauge.training.table.fitting import Fitter
from flowgauge.training.text.embedding import Embedder, FittedDensity, fit_embedding_density
from flowgauge.training.text.examples import LEAST_TEXTS, Texts
from flowgauge.training.text.mismatch import cross_fit_mismatch
from flowgauge.training.text.repeats import find_repeats
from flowgauge.training.text.scorer import MOST_CLASSIFIED, ROWS_AT_ONCE
from flowgauge.training.text.train import assign_folds, fit_scorer, kin

# Each part's score is scaled to lie this many nats apart at these quantiles, as a p-value's logarithm does.
# So the parts share the false alarms about equally.
QUANTILES, NATS_APART = (0.9, 0.99), 2.3
LEAST_SPREAD = 0.5  # between those quantiles, for a score with few values


class _FittedField(NamedTuple):
    module: TextField
    density: FittedDensity
    scores: list[np.ndarray]  # of the calibration rows, for each of the module's scores


def train_records(texts: Texts, split: Split, options: Options) -> Model:
    embedder = Embedder(options)
    numbers = np.concatenate([fold.held_out for fold in split.folds]) if split.folds else split.held_out
    fitter = None if texts.table is None else Fitter(texts.table, split.fitting, options)
    fields = [_fit_field(name, texts, embedder, fitter, split, numbers, options) for name in texts.names]
    parts, backbone = [own for field in fields for own in field.scores], {}
    cells = None
    if fitter is not None:
        fitted, folds = fitter.fit(split)
        parts.append(np.concatenate(folds.held_out) if split.folds else fitted.scores(fitter.rows[numbers]))
        cells = fitted.module
        backbone["beside"] = {"density": fitted.density, "scorer": {"name": str(cells.scorer.name)}}
    by_part = torch.from_numpy(np.stack(parts, 1))
    usual, high = by_part.quantile(torch.tensor(QUANTILES, dtype=torch.float64), 0)
    gains = NATS_APART / (high - usual).clamp(min=LEAST_SPREAD)
    modules = [field.module for field in fields]
    module = RecordModule(embedder.tokenizer, embedder.encoder, modules, cells, usual, gains)
    scores = module.combine(by_part).numpy()

    first = fields[0].density
    calibration, training, by_score = calibrate(texts, split, options, first.curve, scores, numbers)
    if fitter is not None and texts.table is not None and options.segment is not None:
        column = texts.table.index_of(options.segment)
        calibration = SegmentedCalibration.split(calibration, column, fitter.rows[by_score])
    related = {int(at) for field in modules if field.mismatch is not None for at in field.mismatch.columns}
    table = fitter.schema if fitter else None
    schema = RecordSchema(embedder.tokenizer, texts.names, table, texts.source_names, sorted(related))
    if len(texts) <= MAX_FITTED_ROWS:  # all of them, since the texts of held-out rows are references too
        rows = schema.beside(fitter.rows if fitter else None, pd.DataFrame(texts.columns, dtype=object))
        training["fitted_rows"] = remember(rows, np.arange(len(rows)))
    manifest: Manifest = {
        "schema": schema.to_manifest(),
        "backbone": embedder.to_manifest(len(first.module.mean))
        | {"densities": [field.density.entry for field in fields], **backbone},
        "density": first.entry | {"log_prob": "of each text's embedding, plus that of the other cells"},
        "scorer": {"name": TextScorer.name},
        "calibration": calibration.to_manifest(),
        "training": training,
    }
    return Model(module, manifest, device=str(embedder.device))


def _fit_field(
    name: str,
    texts: Texts,
    embedder: Embedder,
    fitter: Fitter | None,
    split: Split,
    calibrating: np.ndarray,
    options: Options,
) -> _FittedField:
    """The texts have folds of their own, in which the repeats of a text stay together."""
    column = texts.columns[name]
    repeats = find_repeats(column)
    kept, first = repeats.kept(options.seed), repeats.first
    if len(kept) < LEAST_TEXTS:
        raise InputError(f"column {name!r} has only {len(kept)} different texts; pass it as a category")
    random = np.random.default_rng(options.seed)
    rows = random.permutation(np.union1d(calibrating, split.fitting[:MOST_CLASSIFIED]))
    needed = np.union1d(kept, first[rows])
    strings = [column[at] for at in needed]
    embeddings = embedder(strings)
    illegible = Illegible.fit(embedder.tokenizer, torch.from_numpy(embedder.tokenizer(strings)))
    is_kept, own = np.isin(needed, kept), needed.searchsorted(first[rows])
    references = embeddings[torch.from_numpy(is_kept)]
    folds = assign_folds(len(needed), kin(embeddings, split.groups, needed), options.seed)
    classes = None if texts.classes is None else texts.classes[kept]
    scorer, unseen = fit_scorer(references, folds[is_kept], classes, options)

    # A common text will come back in later rows, and so it calibrates as the final model sees it.
    scores, is_common = np.empty(len(needed)), repeats.is_common[needed]
    scores[is_kept] = unseen
    as_final = is_common | ~is_kept
    scores[as_final] = torch.cat([scorer(part) for part in embeddings[as_final].split(ROWS_AT_ONCE)]).numpy()
    parts, mismatch = [scores[own]], None
    if fitter is not None:
        cells = torch.from_numpy(fitter.rows[rows])
        if found := cross_fit_mismatch(embeddings[own], cells, fitter.columns, folds[own]):
            mismatch, unseen = found
            parts.append(np.where(is_common[own], mismatch(embeddings[own], cells).numpy(), unseen))
    density = fit_embedding_density(references, options)
    places = rows.argsort()[np.sort(rows).searchsorted(calibrating)]
    module = TextField(density.module, scorer, illegible, mismatch)
    return _FittedField(module, density, [part[places] for part in parts])
