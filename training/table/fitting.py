"""Fit one table module, its density and its scorer, to the rows of a split."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple, cast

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
from flowgauge.models.table.scoring.ensemble import EnsembleScorer
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.record import density_entry, exactness
from flowgauge.training.second_core import meanwhile
from flowgauge.training.split import Split
from flowgauge.training.table.architecture import choose_recipe
from flowgauge.training.table.columns import learn_column, narrow_column, recode
from flowgauge.training.table.density import fit_density
from flowgauge.training.table.scoring import levels
from flowgauge.training.table.scoring.allowance import Allowance, measure_allowance
from flowgauge.training.table.scoring.labelled import fit_labelled_scorer
from flowgauge.training.table.scoring.scorer import (
    Ensemble,
    fit_ensemble,
    fit_likelihood_scorer,
    scores_by_likelihood,
)
from flowgauge.training.table.selection.examples import Examples
from flowgauge.training.table.selection.wandering import find_wandering
from flowgauge.training.threads import in_threads

NO_FLOW = Architecture("realnvp", layers=0, hidden=1)


class Fitted(NamedTuple):
    module: TableModule
    density: DensityEntry
    curve: list[tuple[int, float]]

    def scores(self, rows: np.ndarray) -> np.ndarray:
        device = self.module.density.order.device
        return torch_engine(self.module, "score", device, TableSchema.chunk_rows).run(rows)[0]


class FoldScores(NamedTuple):
    held_out: list[np.ndarray]  # for each fold
    forward: list[np.ndarray]  # for each forward fold, and then for the rows that follow them all
    allowance: Allowance | None


class _Draft(NamedTuple):
    """A module without its allowance and its labels, which are weighed on the `unseen` rows."""

    fitted: Fitted
    split: Split
    unseen: np.ndarray

    def ensemble(self) -> EnsembleScorer:
        return cast(EnsembleScorer, self.fitted.module.scorer)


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
        self._by_likelihood = scores_by_likelihood(self.columns, options)
        self.wandering: list[int] = []
        self._likelihood: nn.Module | None = None
        self.recipe = choose_recipe(options, self.columns, len(fitting))

    def fit(self, split: Split) -> tuple[Fitted, FoldScores]:
        """The module, and what its folds score."""
        if split.progress is not None and not self._by_likelihood:
            self.wandering = find_wandering(self.columns, self.rows, split.progress)
        # The folds take as long as the flow, unless they train flows and must follow it.
        may_fork = self.options.may_fork and bool(split.folds) and not self._by_likelihood
        with meanwhile(lambda: self._score_folds(split), may_fork) as result:
            draft = self._draft(split, self.columns, needs_density=True)
            folds = result()
        return self._finish(draft, folds.allowance), folds

    def fit_fold(self, fold: Split) -> Fitted:
        return self._finish(self._draft_fold(fold), None)

    def fold_scores(self, fold: Split) -> np.ndarray:
        return self.fit_fold(fold).scores(self.rows[fold.held_out])

    def _score_folds(self, split: Split) -> FoldScores:
        if not split.forward_folds:
            return FoldScores(list(map(self.fold_scores, split.folds)), [], None)
        drafts = list(map(self._draft_fold, split.folds))
        earlier = list(map(self._draft_fold, split.forward_folds))
        # The last fold's model saw only earlier rows. It is finished as the final one is, from those alone.
        last = deepcopy(drafts[-1])
        (held_out, allowance), (forward, earlier_allowance) = map(self._in_time, (drafts, earlier))
        return FoldScores(held_out, [*forward, self._held_out_scores(last, earlier_allowance)], allowance)

    def _in_time(self, drafts: list[_Draft]) -> tuple[list[np.ndarray], Allowance | None]:
        """The scores of their held-out rows, and the allowance for a model that these calibrate."""
        if self._by_likelihood:
            return [self._held_out_scores(draft, None) for draft in drafts], None
        folds = [(draft.ensemble(), self.rows[draft.split.held_out]) for draft in drafts]
        allowance = measure_allowance(folds, self.wandering)
        return [self._held_out_scores(draft, allowance) for draft in drafts], allowance.for_rows_to_come()

    def _held_out_scores(self, draft: _Draft, allowance: Allowance | None) -> np.ndarray:
        return self._finish(draft, allowance).scores(self.rows[draft.split.held_out])

    def _draft_fold(self, fold: Split) -> _Draft:
        """For scores alone. It knows only the categories and gaps of the fold's own fitting rows."""
        rows = self.rows[fold.fitting]
        columns = [narrow_column(column, rows[:, index]) for index, column in enumerate(self.columns)]
        return self._draft(fold, columns, needs_density=self._by_likelihood)

    def _draft(self, split: Split, columns: list[Column], needs_density: bool) -> _Draft:
        unseen = split.fitting[:0]
        if len(self.anomalies):
            numbers, count = split.validation_first()
            unseen, split = numbers[:count], replace(split, fitting=numbers[count:])
        return _Draft(self._fit_unlabelled(split, columns, needs_density), split, unseen)

    def _finish(self, draft: _Draft, allowance: Allowance | None) -> Fitted:
        fitted, module = draft.fitted, draft.fitted.module
        if allowance is not None:
            allowance.grant(draft.ensemble())
        if len(self.anomalies):
            normal, unseen = self.rows[draft.split.fitting], self.rows[draft.unseen]
            labelled = fit_labelled_scorer(
                module.scorer, normal, self.anomalies, unseen, fitted.scores(unseen), self.options.seed
            )
            module.scorer = labelled.to(module.density.order.device).eval()
        return fitted

    def _fit_unlabelled(self, split: Split, columns: list[Column], needs_density: bool) -> Fitted:
        numbers, validation_rows = split.validation_first()
        rows, groups = self.rows[numbers], None if split.groups is None else split.groups[numbers]
        device = distributed.training_device(self.options.device)

        def ensemble() -> Ensemble:
            return fit_ensemble(
                columns, rows, self.options.seed, levels.learnt_weights(), groups, self.wandering
            )

        # The host is idle while a GPU trains the flow.
        with ThreadPoolExecutor(1, "flowgauge-scorer") as pool:
            early = pool.submit(ensemble) if device.type == "cuda" and not self._by_likelihood else None
            if needs_density:
                density, facts, curve = fit_density(columns, rows, validation_rows, self.recipe, self.options)
            else:
                with seeded(0):
                    density, facts, curve = TableDensity(columns, NO_FLOW), {}, []
        if self._by_likelihood:
            # Folds must charge for an unseen cell as the final model does, or their scores would not compare.
            scorer = self._likelihood = self._likelihood or fit_likelihood_scorer(
                density, rows[:validation_rows]
            )
        else:
            scorer = (early.result() if early else ensemble()).scorer
        noise = density.noise_width, density.number_noise
        entry = density_entry(self.recipe.architecture, density.flow, facts, exactness(facts), noise)
        return Fitted(TableModule(density, scorer).to(device).eval(), entry, curve)
