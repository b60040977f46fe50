"""Training files with anomalies in them, known or not: `python -m benchmarks.dirty DATA`."""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

from benchmarks.false_alarms import RATE, fit
from flowgauge.training.offline.audit import audit
from flowgauge.training.options import Options

AUDITED_ROWS = 3000
LABELS = 10
Results = Iterator[dict[str, Any]]


def accuracies(labels: np.ndarray, scores: dict[str, Any]) -> Results:
    for method, score in scores.items():
        auroc, auprc = roc_auc_score(labels, score), average_precision_score(labels, score)
        yield {"method": method, "AUROC": 100 * auroc, "AUPRC": 100 * auprc}


def contamination(data: Path) -> Results:
    """Taxi trips, in which 2% of the training fares and 500 later ones are a hundred times too high."""
    trips = pd.read_csv(next((data / "taxis").glob("*.csv"))).sort_values("pickup")
    training, later = trips[trips["pickup"] < "2019-03-22"], trips[trips["pickup"] >= "2019-03-22"]
    for seed in range(3):
        wrong = np.random.default_rng(seed).random(len(training)) < 0.02
        dirty = training.assign(fare=training["fare"] * np.where(wrong, 100, 1))
        for method, rows, share in (
            ("dirty", dirty, 0),
            ("dirty, 0.02", dirty, 0.02),
            ("clean, 0.02", training, 0.02),
        ):
            detector = fit(rows, seed, contamination=share)
            mistakes = later[:500].assign(fare=lambda trips: 100 * trips["fare"])
            caught, flagged = (100 * np.mean(detector.p_value(new) <= RATE) for new in (mistakes, later))
            yield {"method": method, "mistakes flagged %": caught, "normal flagged %": flagged}


def audits(data: Path) -> Results:
    """A random sample of each ADBench table, with its anomalies left in."""
    for path in sorted((data / "tables").glob("*.npz")):
        arrays = np.load(path)
        chosen = np.random.default_rng(0).permutation(len(arrays["y"]))[:AUDITED_ROWS]
        rows, labels = arrays["X"][chosen].astype(float), arrays["y"][chosen]
        if labels.any():
            scores = {
                "flowgauge audit": audit(pd.DataFrame(rows), Options(), explained=0)["score"],
                "Isolation Forest": -IsolationForest(random_state=0).fit(rows).score_samples(rows),
                "kNN": NearestNeighbors(n_neighbors=5).fit(scale(rows)).kneighbors()[0].mean(1),
            }
            yield from accuracies(labels, scores)


def labels(data: Path) -> Results:
    """Every other OddBench table; the settings were chosen on the rest. Ten test anomalies get a label."""
    for path in sorted((data / "oddbench").glob("*.npz"))[1::2]:
        arrays = np.load(path)
        training, test, truth = pd.DataFrame(arrays["train"]), pd.DataFrame(arrays["test"]), arrays["y"] == 1
        known = np.random.default_rng(0).permutation(np.flatnonzero(truth))[: min(LABELS, truth.sum() // 2)]
        both = pd.concat([training, test.iloc[known]], ignore_index=True).add_prefix("x")
        marks = np.arange(len(both)) >= len(training)
        test, truth = test.drop(known).add_prefix("x"), np.delete(truth, known)
        boosting = HistGradientBoostingClassifier(min_samples_leaf=5, class_weight="balanced", random_state=0)
        detectors = {
            "--label": fit(both.assign(known=marks), 0, label="known"),
            "no labels": fit(both[~marks], 0),
        }
        scores = {method: -detector.score_samples(test) for method, detector in detectors.items()}
        scores["gradient boosting"] = boosting.fit(both, marks).decision_function(test)
        # A kind of anomaly that has no label: one column far past its range, and not one left out as an id.
        modelled = [each.name for each in detectors["no labels"].model_.schema.columns]
        column = both.filter(modelled).nunique().idxmax()
        gross = test[~truth].assign(
            **{column: both[column][~marks].max() + 10 * np.ptp(both[column][~marks])}
        )
        for result in accuracies(truth, scores):
            if detector := detectors.get(result["method"]):
                result["normal flagged %"] = 100 * np.mean(detector.predict(test[~truth]) < 0)
                result["other kind flagged %"] = 100 * np.mean(detector.predict(gross) < 0)
            yield result


def main() -> None:
    parts = {part.__name__: part for part in (contamination, audits, labels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        methods = pd.DataFrame(parts[part](options.data)).groupby("method", sort=False)
        print(methods.mean().assign(runs=methods.size()).round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
