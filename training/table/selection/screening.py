"""Score a table's own rows with models that never saw them, though some of the rows are anomalies.

Anomalies that resemble one another hide from a model that has seen their like. A small sample holds few of
them, so models of small samples pick suspects first, and the models that then score the rows see no suspect.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from flowgauge.models.errors import InputError
from flowgauge.training.options import Options
from flowgauge.training.split import Split
from flowgauge.training.table.fitting import Fitted, Fitter
from flowgauge.training.table.selection.examples import Examples, choose_split

LEAST_ROWS = 30
FOLDS = 4
MOST_FOLD_ROWS = 8_000
# Chosen on 40 OddBench tables with 2% to 30% anomalies mixed in, and judged on ADBench's tables.
SAMPLE_ROWS = 48
SUSPECT_SHARE = 0.1
FAR_OUT = 1.0  # e-folds; chosen on taxi fares
FOREST_WEIGHT, SAMPLE_WEIGHT = 2.0, 1.0  # beside 1 for the score


class Screening(NamedTuple):
    fitter: Fitter
    models: list[Fitted]
    folds: np.ndarray  # for each row, the model that scored it
    score: np.ndarray
    suspicion: np.ndarray  # from the small samples, in nats


def screen(examples: Examples, options: Options) -> Screening:
    if len(examples) < LEAST_ROWS:
        raise InputError(
            f"finding anomalies among the rows takes {LEAST_ROWS} rows, but there are {len(examples)}"
        )
    options = replace(options, false_alarm_rate=None, checkpoints=None)
    examples = replace(examples, anomalies=examples.anomalies[:0])
    random = np.random.default_rng(options.seed)
    order, groups = random.permutation(len(examples)), choose_split(examples, options).groups
    kin = np.arange(len(examples)) if groups is None else np.unique(groups, return_inverse=True)[1]
    folds = random.permutation(kin.max() + 1)[kin] % FOLDS
    parts = [order[folds[order] == fold] for fold in np.unique(folds)]

    suspicion = _suspicion(examples, parts, options)
    share = max(SUSPECT_SHARE, options.contamination)
    suspects = _highest(suspicion, share) | _far_out(examples.rows, share / 2)
    trusted = order[~suspects[order]]
    fitter = Fitter(examples, trusted, options)
    models, scores = [], np.empty(len(examples))
    for fold, part in enumerate(parts):
        rest = trusted[folds[trusted] != fold][:MOST_FOLD_ROWS]
        models.append(fitter.fit_fold(Split(rest, part, groups=groups)))
        scores[part] = models[-1].scores(fitter.rows[part])
    return Screening(fitter, models, folds, scores, suspicion)


def _highest(values: np.ndarray, share: float) -> np.ndarray:
    return scipy.stats.rankdata(-values, "ordinal") <= round(share * len(values))


def _far_out(rows: np.ndarray, share: float) -> np.ndarray:
    """At most that share of the rows: those with a number far outside its column's bulk, on a log scale.

    One wrong cell among many columns hardly shows in a distance, but a model that saw it would allow it.
    """
    excess = np.zeros(len(rows))
    for values in rows.T:
        offsets = values - np.nanmedian(values) if np.isfinite(values).any() else values
        if len(sizes := np.abs(offsets[np.abs(offsets) > 0])) >= LEAST_ROWS:
            logs = np.arcsinh(offsets / np.median(sizes))
            low, high = np.quantile(logs[np.abs(offsets) > 0], [share, 1 - share])
            excess = np.fmax(excess, np.maximum(low - logs, logs - high))
    return _highest(excess, share) & (excess > FAR_OUT)


def _suspicion(examples: Examples, parts: list[np.ndarray], options: Options) -> np.ndarray:
    """Each row's rank under models of small samples from the other parts: ours, and isolation trees."""
    from sklearn.ensemble import IsolationForest  # slow to import, and seldom needed

    fitter = Fitter(examples, np.concatenate(parts), options)
    centres, scales = np.array([(column.centre, column.scale) for column in fitter.columns]).T
    cells = np.nan_to_num((fitter.rows - centres) / scales).clip(-1e30, 1e30)  # the trees take float32
    total = np.zeros(len(examples))
    for part in parts:
        others = np.setdiff1d(np.arange(len(examples)), part)
        forest = IsolationForest(n_estimators=50, random_state=options.seed % 2**32).fit(cells[part])
        total[others] += FOREST_WEIGHT * _nats(-forest.score_samples(cells[others]))
        total[others] += SAMPLE_WEIGHT * _nats(fitter.fold_scores(Split(part[:SAMPLE_ROWS], others)))
    return total / (len(parts) - 1)


def _nats(scores: np.ndarray) -> np.ndarray:
    return -np.log(scipy.stats.rankdata(-scores) / len(scores))


def drop_suspects(examples: Examples, options: Options) -> Examples:
    """Without the share of the rows that `contamination` says are anomalies."""
    if not options.contamination:
        return examples
    # Chance puts a few more in some files, and one that stays in makes its like look normal.
    asked = options.contamination
    share = asked + 2 * (asked * (1 - asked) / len(examples)) ** 0.5
    kept = np.flatnonzero(~_highest(screen(examples, options).score, share))
    return examples.keep(kept, "the most unusual, as --contamination asks")
