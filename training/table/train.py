"""From a data frame of normal rows to a calibrated model."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from flowgauge.models.calibration import Calibration
from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.manifest import Manifest
from flowgauge.models.model import Model
from flowgauge.models.table.column import Column
from flowgauge.models.table.module import TableModule
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.report.summary import summarise_table
from flowgauge.training.split import Split, validation_size
from flowgauge.training.table.architecture import Recipe, choose_recipe
from flowgauge.training.table.column_types import interpret
from flowgauge.training.table.columns import learn_column, narrow_column, recode
from flowgauge.training.table.density import fit_density
from flowgauge.training.table.scoring.fusion import fit_scorer


def train_table(frame: pd.DataFrame, split: Split, options: Options) -> Model:
    """The index of `frame` gives the numbers by which the report names its rows, counted from 0."""
    table = interpret(frame, options)
    rows = table.rows.astype(np.float64, copy=False)
    columns = []
    for index, outline in enumerate(table.schema.columns):
        column, codes = learn_column(outline, rows[split.fitting, index])
        columns.append(column)
        if codes is not None:
            rows[:, index] = recode(rows[:, index], codes)

    recipe = choose_recipe(options, columns, len(split.fitting))
    module, facts, curve = _fit(columns, rows[split.fitting], recipe, options)
    calibrating = np.concatenate([split.held_out, *split.folds])
    scores = _scores(module, rows[calibrating])
    if split.folds:
        unseen = np.concatenate(
            [_fold_scores(columns, rows, split, fold, recipe, options) for fold in split.folds]
        )
        # Fresh copies of a repeated row get the final model's score, and must still tie with it.
        repeated = pd.DataFrame(rows[calibrating]).duplicated(keep=False).to_numpy()
        scores = np.where(repeated, np.maximum(scores, unseen), unseen)

    density = module.density
    summary = summarise_table(module, columns, rows, calibrating, scores, partial(_scores, module))
    for entry in summary["unusual"]:
        entry["row"] = int(frame.index[entry["row"] - 1]) + 1
    manifest: Manifest = {
        "schema": TableSchema(columns, table.schema.source_names, table.schema.named).to_manifest(),
        "density": {
            "architecture": asdict(recipe.architecture),
            "log_prob": "exact up to integration_error" if "integration_error" in facts else "exact",
            "noise_width": density.noise_width,
            "number_noise": density.number_noise,
            "layers": [type(layer).__name__ for layer in density.flow.layers],
            **facts,  # type: ignore[typeddict-item]
        },
        "scorer": {"name": str(module.scorer.name)},
        "calibration": Calibration.fit(scores, options.false_alarm_rate, split.method).to_manifest(),
        "training": {
            "rows": len(rows),
            "parameters": options.to_manifest(),
            "ignored": table.ignored,
            "validation_loss": curve,
            "summary": summary,
        },
    }
    return Model(module, manifest, device=str(distributed.training_device(options.device)))


def _fit(
    columns: list[Column], rows: np.ndarray, recipe: Recipe, options: Options
) -> tuple[TableModule, dict[str, Any], list[tuple[int, float]]]:
    validation_rows = validation_size(len(rows))
    density, facts, curve = fit_density(columns, rows, validation_rows, recipe, options)
    with torch.no_grad():
        scorer = fit_scorer(density, columns, rows, validation_rows, options)
    return TableModule(density, scorer).to(density.order.device).eval(), facts, curve


def _fold_scores(
    columns: list[Column], rows: np.ndarray, split: Split, fold: np.ndarray, recipe: Recipe, options: Options
) -> np.ndarray:
    """A fold's scores from a model fitted to the other folds."""
    rest = rows[split.fitting[~np.isin(split.fitting, fold)]]
    narrowed = [narrow_column(column, rest[:, index]) for index, column in enumerate(columns)]
    return _scores(_fit(narrowed, rest, recipe, options)[0], rows[fold])


def _scores(module: TableModule, rows: np.ndarray) -> np.ndarray:
    return torch_engine(module, "evaluate", module.density.order.device, TableSchema.chunk_rows).run(rows)[1]
