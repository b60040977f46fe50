"""From a table's normal rows to a calibrated model."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from flowgauge.models.calibration import Calibration, SegmentedCalibration
from flowgauge.models.manifest import Manifest, holds_training_rows
from flowgauge.models.model import Model
from flowgauge.training.optim import distributed
from flowgauge.training.options import Options
from flowgauge.training.provenance import remember
from flowgauge.training.record import training_entry
from flowgauge.training.report.summary import summarise_table
from flowgauge.training.split import Split, allow_for_new_groups
from flowgauge.training.table.fitting import Fitted, Fitter
from flowgauge.training.table.selection.examples import Examples
from flowgauge.training.table.selection.separate_group import separate_share

MOST_NAMED = 5

logger = logging.getLogger("flowgauge")


def train_table(examples: Examples, split: Split, options: Options) -> Model:
    fitter = Fitter(examples, split.fitting, options)
    fitted, folds = fitter.fit(split)
    if names := [repr(fitter.columns[index].name) for index in fitter.wandering]:
        listed = ", ".join(names[:MOST_NAMED]) + " and more" * (len(names) > MOST_NAMED)
        split = replace(
            split, reason=f"{split.reason}; wandering, so watched for gross errors only: {listed}"
        )
    calibrating, scores = _calibration_scores(fitter, fitted, split, folds.held_out)
    raised = split.allowing_for_new_groups(scores, calibrating)
    calibration = Calibration.fit(raised, options.false_alarm_rate, split.method)
    if options.segment is not None:
        index = examples.index_of(options.segment)
        calibration = SegmentedCalibration.split(
            calibration, index, fitter.rows[calibrating[raised.argsort()]]
        )

    earlier, later, groups = _earlier_and_later(split, calibrating, scores, folds.forward)
    summary = summarise_table(fitted.module, fitter.columns, fitter.rows, calibrating, scores, fitted.scores)
    for entry in summary["unusual"]:
        entry["row"] = int(examples.positions[entry["row"] - 1]) + 1
    apart = separate_share(fitter.columns, fitter.rows[calibrating], scores)
    if apart and not options.contamination:
        logger.warning(
            "The %.1f%% of the rows with the top scores look like a separate group. If they are mistakes, "
            "`flowgauge audit` lists them, and --contamination %.2g keeps them out.",
            100 * apart,
            apart,
        )
    manifest: Manifest = {
        "schema": fitter.schema.to_manifest(),
        "density": fitted.density,
        "scorer": {"name": str(fitted.module.scorer.name)},
        "calibration": calibration.to_manifest(),
        "training": training_entry(examples, split, options, fitted.curve, summary, earlier, later, groups),
    }
    if holds_training_rows(manifest):
        manifest["training"]["fitted_rows"] = remember(fitter.rows, split.fitting)
    return Model(fitted.module, manifest, device=str(distributed.training_device(options.device)))


def _calibration_scores(
    fitter: Fitter, fitted: Fitted, split: Split, fold_scores: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The calibration rows' numbers, and their scores from a model that never saw them."""
    if not split.folds:
        return split.held_out, fitted.scores(fitter.rows[split.held_out])
    numbers = np.concatenate([fold.held_out for fold in split.folds])
    scores = np.concatenate(fold_scores)
    # Fresh copies of a repeated row get the final model's score, and must still tie with it.
    repeated = pd.DataFrame(fitter.rows[numbers]).duplicated(keep=False).to_numpy()
    if repeated.any():
        final = fitted.scores(fitter.rows[numbers[repeated]])
        scores[repeated] = np.maximum(scores[repeated], final)
    return numbers, scores


def _earlier_and_later(
    split: Split, numbers: np.ndarray, scores: np.ndarray, forward: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The arguments of a forward test: calibration scores, those of later rows, and these rows' groups."""
    if split.groups is None:
        return *np.array_split(scores[numbers.argsort()], 2), None  # type: ignore[return-value]
    if split.progress is not None:
        earlier = np.concatenate(forward[:-1])
        later = forward[-1][split.progress[split.folds[-1].held_out].argsort()]
        groups = split.groups[np.concatenate([fold.held_out for fold in split.forward_folds])]
        return allow_for_new_groups(earlier, groups, in_time=True), later, None
    groups = split.groups[numbers]
    is_later = groups > np.median(np.unique(groups))
    return allow_for_new_groups(scores[~is_later], groups[~is_later]), scores[is_later], groups[is_later]
