"""Fit one table module, its density and its scorer, to the rows of a split."""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch

from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.manifest import DensityEntry
from flowgauge.models.table.column import Column
from flowgauge.models.table.module import TableModule
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.options import Options
from flowgauge.training.split import Split
from flowgauge.training.table.architecture import choose_recipe
from flowgauge.training.table.columns import learn_column, narrow_column, recode
from flowgauge.training.table.density import fit_density
from flowgauge.training.table.scoring.scorer import fit_scorer
from flowgauge.training.table.selection.examples import Examples


class Fitted(NamedTuple):
    module: TableModule
    density: DensityEntry
    curve: list[tuple[int, float]]

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.evaluate(rows)[1]

    def evaluate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        engine = torch_engine(
            self.module, "evaluate", self.module.density.order.device, TableSchema.chunk_rows
        )
        log_prob, score = engine.run(rows)
        return log_prob, score


class Fitter:
    """Learns the columns once, from the rows numbered in `fitting`, so that its modules share one scale."""

    def __init__(self, examples: Examples, fitting: np.ndarray, options: Options) -> None:
        self.options, self.rows, self.anomalies = options, examples.rows, examples.anomalies
        self.columns: list[Column] = []
        for index, outline in enumerate(examples.outline.columns):
            column, codes = learn_column(outline, self.rows[fitting, index])
            self.columns.append(column)
            if codes is not None:
                if self.rows is examples.rows:
                    self.rows, self.anomalies = self.rows.copy(), self.anomalies.copy()
                for rows in (self.rows, self.anomalies):
                    rows[:, index] = recode(rows[:, index], codes)
        self.schema = TableSchema(self.columns, examples.outline.source_names, examples.outline.named)
        self.recipe = choose_recipe(options, self.columns, len(fitting))

    def fit(self, split: Split, columns: list[Column] | None = None) -> Fitted:
        columns = columns or self.columns
        numbers, validation_rows = split.validation_first()
        rows = self.rows[numbers]
        density, facts, curve = fit_density(columns, rows, validation_rows, self.recipe, self.options)
        with torch.no_grad():
            groups = None if split.groups is None else split.groups[numbers]
            scorer = fit_scorer(density, columns, rows, validation_rows, self.options, groups)
        entry: DensityEntry = {
            "architecture": asdict(self.recipe.architecture),
            "log_prob": "exact up to integration_error" if "integration_error" in facts else "exact",
            "noise_width": density.noise_width,
            "number_noise": density.number_noise,
            "layers": [type(layer).__name__ for layer in density.flow.layers],
            **facts,  # type: ignore[typeddict-item]
        }
        return Fitted(TableModule(density, scorer).to(density.order.device).eval(), entry, curve)

    def fit_fold(self, fold: Split) -> Fitted:
        """A module that knows only the categories and gaps of the fold's own fitting rows."""
        rows = self.rows[fold.fitting]
        return self.fit(fold, [narrow_column(column, rows[:, at]) for at, column in enumerate(self.columns)])

    def fold_scores(self, fold: Split) -> np.ndarray:
        return self.fit_fold(fold).scores(self.rows[fold.held_out])
