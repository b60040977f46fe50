"""Fit one table module, its density and its scorer, to the rows of a split."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import nn

from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.families.base import Architecture
from flowgauge.models.layers.weights import seeded
from flowgauge.models.manifest import DensityEntry
from flowgauge.models.table.column import Column
from flowgauge.models.table.density.joint import TableDensity
from flowgauge.models.table.module import TableModule
from flowgauge.models.table.schema import TableSchema
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.record import density_entry, exactness
from flowgauge.training.split import Split
from flowgauge.training.table.architecture import choose_recipe
from flowgauge.training.table.columns import learn_column, narrow_column, recode
from flowgauge.training.table.density import fit_density
from flowgauge.training.table.scoring import levels
from flowgauge.training.table.scoring.labelled import fit_labelled_scorer
from flowgauge.training.table.scoring.scorer import (
    Ensemble,
    fit_ensemble,
    fit_likelihood_scorer,
    scores_by_likelihood,
)
from flowgauge.training.table.selection.examples import Examples
from flowgauge.training.threads import in_threads

USUAL_TOP = 4.6  # the 99th percentile of a score in nats
NO_FLOW = Architecture("realnvp", layers=0, hidden=1)


class Fitted(NamedTuple):
    module: TableModule
    density: DensityEntry
    curve: list[tuple[int, float]]

    def scores(self, rows: np.ndarray) -> np.ndarray:
        device = self.module.density.order.device
        return torch_engine(self.module, "score", device, TableSchema.chunk_rows).run(rows)[0]


class Fitter:
    """Learns the columns once, from the rows numbered in `fitting`, so that its modules share one scale."""

    def __init__(self, examples: Examples, fitting: np.ndarray, options: Options) -> None:
        self.options, self.rows, self.anomalies = options, examples.rows, examples.anomalies
        self.columns: list[Column] = []
        outlines, in_order = examples.outline.columns, np.sort(fitting)  # memory is read quickest in order
        learnt = in_threads(
            lambda at: learn_column(outlines[at], self.rows[in_order, at]), range(len(outlines)), len(fitting)
        )
        for index, (column, codes) in enumerate(learnt):
            self.columns.append(column)
            if codes is not None:
                if self.rows is examples.rows:
                    self.rows, self.anomalies = self.rows.copy(), self.anomalies.copy()
                for rows in (self.rows, self.anomalies):
                    rows[:, index] = recode(rows[:, index], codes)
        self.schema = TableSchema(self.columns, examples.outline.source_names, examples.outline.named)
        self.damping = 1.0
        self._likelihood: nn.Module | None = None
        self.recipe = choose_recipe(options, self.columns, len(fitting))

    def fit(self, split: Split) -> Fitted:
        return self._fit(split, self.columns, needs_density=True)

    def fit_fold(self, fold: Split) -> Fitted:
        """A module for scores alone. It knows only the categories and gaps of the fold's own fitting rows."""
        rows = self.rows[fold.fitting]
        columns = [narrow_column(column, rows[:, index]) for index, column in enumerate(self.columns)]
        return self._fit(fold, columns, scores_by_likelihood(columns, self.options))

    def fold_scores(self, fold: Split) -> np.ndarray:
        return self.fit_fold(fold).scores(self.rows[fold.held_out])

    def allow_for_wandering(self, folds: Sequence[Split]) -> None:
        """Keep a column that wanders, such as a temperature, from hiding faults in the steady ones.

        It makes later rows far from all earlier ones, which lifts the threshold. So distances are damped
        until normal later rows score as usual, while a value outside its own column's range counts in full.
        """
        if not scores_by_likelihood(self.columns, self.options):
            top = np.quantile(np.concatenate([self.fold_scores(fold) for fold in folds]), 0.99)
            self.damping = USUAL_TOP / max(USUAL_TOP, float(top))

    def _fit(self, split: Split, columns: list[Column], needs_density: bool) -> Fitted:
        if not len(self.anomalies):
            return self._fit_unlabelled(split, columns, needs_density)
        # The labels are weighed against the unlabelled score on rows that neither has seen.
        numbers, count = split.validation_first()
        unseen, rest = self.rows[numbers[:count]], numbers[count:]
        fitted = self._fit_unlabelled(replace(split, fitting=rest), columns, needs_density)
        module, scores = fitted.module, fitted.scores(unseen)
        labelled = fit_labelled_scorer(
            module.scorer, self.rows[rest], self.anomalies, unseen, scores, self.options.seed
        )
        module.scorer = labelled.to(module.density.order.device).eval()
        return fitted

    def _fit_unlabelled(self, split: Split, columns: list[Column], needs_density: bool) -> Fitted:
        numbers, validation_rows = split.validation_first()
        rows, groups = self.rows[numbers], None if split.groups is None else split.groups[numbers]
        device = distributed.training_device(self.options.device)
        by_likelihood = scores_by_likelihood(columns, self.options)

        def ensemble() -> Ensemble:
            return fit_ensemble(
                columns, rows, self.options.seed, levels.learnt_weights(), groups, self.damping
            )

        # The host is idle while a GPU trains the flow.
        with ThreadPoolExecutor(1, "flowgauge-scorer") as pool:
            early = pool.submit(ensemble) if device.type == "cuda" and not by_likelihood else None
            if needs_density:
                density, facts, curve = fit_density(columns, rows, validation_rows, self.recipe, self.options)
            else:
                with seeded(0):
                    density, facts, curve = TableDensity(columns, NO_FLOW), {}, []
        if by_likelihood:
            # Folds must charge for an unseen cell as the final model does, or their scores would not compare.
            scorer = self._likelihood = self._likelihood or fit_likelihood_scorer(
                density, rows[:validation_rows]
            )
        else:
            scorer = (early.result() if early else ensemble()).scorer
        noise = density.noise_width, density.number_noise
        entry = density_entry(self.recipe.architecture, density.flow, facts, exactness(facts), noise)
        return Fitted(TableModule(density, scorer).to(device).eval(), entry, curve)
