"""Detection accuracy and false alarms beside the usual detectors: `python -m benchmarks.accuracy DATA`.

DATA holds tables/*.npz and embeddings/*.npz (arrays X and y, 1 for an anomaly), oddbench/*.npz (train, test
and y), nsl_kdd/ and text/. Each table is scored with weights that were learnt without it.
"""

import argparse
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from pyod.models.ecod import ECOD
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from flowgauge import FlowDetector
from flowgauge.training.table.scoring import levels

GROUPS = ("oddbench", "tables", "embeddings", "nsl_kdd", "text")
FOLDS = 4
FOLD_WEIGHTS = Path(__file__).with_name("fold_weights.json")
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RATES = (0.01, 0.05)
MAX_TRAINING, MAX_NORMAL, MAX_ANOMALIES = 10_000, 20_000, 5_000


def mean_distance(train: np.ndarray, test: np.ndarray, count: int, metric: str = "euclidean") -> np.ndarray:
    return NearestNeighbors(n_neighbors=count, metric=metric).fit(train).kneighbors(test)[0].mean(1)


BASELINES: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "kNN": lambda train, test, _: mean_distance(train, test, 5),
    "1-NN": lambda train, test, _: mean_distance(train, test, 1),
    "cosine kNN": lambda train, test, _: mean_distance(train, test, 5, "cosine"),
    "Isolation Forest": lambda train, test, seed: (
        -IsolationForest(random_state=seed).fit(train).score_samples(test)
    ),
    "ECOD": lambda train, test, _: ECOD().fit(train).decision_function(test),
    "Gaussian": lambda train, test, _: LedoitWolf().fit(train).mahalanobis(test),
}


@dataclass
class Task:
    training: pd.DataFrame
    normal: pd.DataFrame
    anomalies: pd.DataFrame

    def contaminated(self, share: float) -> "Task":
        """Move anomalies from the test into training, in place of normal rows. Half of them always stay."""
        count = min(round(share * len(self.training)), len(self.anomalies) // 2)
        training = pd.concat([self.training[count:], self.anomalies[:count]], ignore_index=True)
        return Task(training, self.normal, self.anomalies[count:])


def sets_in(data: Path, groups: Iterable[str]) -> list[tuple[str, Path]]:
    return [
        (group, path)
        for group in groups
        for path in ([data / group] if group == "nsl_kdd" else sorted((data / group).iterdir()))
        if path.is_dir() or path.suffix == ".npz"
    ]


def fold_of(path: Path) -> int:
    return zlib.crc32(path.stem.encode()) % FOLDS


@cache
def sentence_embeddings(path: Path) -> pd.DataFrame:
    """The mean of each sentence's tokens, at unit length, as the encoder's makers prescribe."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, encoder = (kind.from_pretrained(SENTENCE_ENCODER) for kind in (AutoTokenizer, AutoModel))
    texts = pd.read_csv(path, keep_default_na=False)["text"].sort_values(key=lambda text: text.str.len())
    sums = []
    for start in range(0, len(texts), 128):
        tokens = tokenizer(list(texts.iloc[start : start + 128]), padding=True, return_tensors="pt")
        with torch.no_grad():
            sums.append((encoder(**tokens)[0] * tokens["attention_mask"][..., None]).sum(1))
    return pd.DataFrame(torch.nn.functional.normalize(torch.cat(sums)).numpy(), texts.index).sort_index()


def load_task(path: Path, seed: int) -> Task:
    random = np.random.default_rng(seed)
    if path.parent.name == "text":
        training, test = (sentence_embeddings(path / name) for name in ("train.csv", "test.csv"))
        anomalous = pd.read_csv(path / "test.csv")["anomaly"] == 1
        return Task(training.sample(frac=1, random_state=random), test[~anomalous], test[anomalous])
    if path.is_dir():
        test = pd.read_csv(path / "test.csv").sample(frac=1, random_state=random)
        anomalous = test.pop("anomaly") == 1
        training = pd.read_csv(path / "normal.csv").sample(frac=1, random_state=random)
        return Task(training, test[~anomalous], test[anomalous])
    data = np.load(path)
    if "train" in data:
        parts = data["train"], data["test"][data["y"] == 0], data["test"][data["y"] == 1]
        return Task(*(pd.DataFrame(random.permutation(part)) for part in parts))
    normal, anomalies = (pd.DataFrame(random.permutation(data["X"][data["y"] == y])) for y in (0, 1))
    half = len(normal) // 2
    return Task(normal[:half][:MAX_TRAINING], normal[half:][:MAX_NORMAL], anomalies[:MAX_ANOMALIES])


def measure(task: Task, seed: int, methods: list[str]) -> Iterator[dict[str, Any]]:
    test = pd.concat([task.normal, task.anomalies], ignore_index=True)
    labels = np.arange(len(test)) >= len(task.normal)

    def accuracy(method: str, scores: np.ndarray) -> dict[str, Any]:
        auroc, auprc = roc_auc_score(labels, scores), average_precision_score(labels, scores)
        return {"method": method, "AUROC": 100 * auroc, "AUPRC": 100 * auprc}

    # The score does not read the flow, so a token one will do unless `log_prob` is measured.
    size = {} if "log_prob" in methods else {"layers": 1, "hidden": 8, "epochs": 1}
    detector = FlowDetector(random_state=seed, device="cpu", **size).fit(task.training)
    scores, calibration = -detector.score_samples(test), detector.model_.calibration
    p_values = calibration.p_values(scores[~labels])
    alarms = {str(rate): np.mean(p_values <= rate) for rate in RATES if rate * (calibration.size + 1) >= 1}
    sizes = {"calibration": calibration.method, "calibration_rows": calibration.size, "fresh": len(p_values)}
    yield accuracy("flowgauge", scores) | alarms | sizes
    if "log_prob" in methods:
        yield accuracy("its log_prob alone", -detector.log_prob(test))

    encoded = pd.get_dummies(pd.concat([task.training, test])).to_numpy(float)
    standard = StandardScaler().fit(encoded[: len(task.training)]).transform(encoded)
    for method, score in BASELINES.items():
        if method in methods:
            rows = encoded if method == "cosine kNN" else standard  # centring would change the angles
            yield accuracy(method, score(rows[: len(task.training)], rows[len(task.training) :], seed))


def false_alarms(fits: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The error counts the luck of the calibration rows and of the fresh ones, taking fits as independent."""
    for (group, method), same in fits.groupby(["group", "calibration"]):
        for rate in RATES:
            able = same.dropna(subset=str(rate)) if str(rate) in same else same[:0]
            if len(able):
                errors = np.sqrt(rate * (1 - rate) * (1 / able["calibration_rows"] + 1 / able["fresh"]))
                yield {
                    "data": group,
                    "calibration": method,
                    "asked %": 100 * rate,
                    "observed %": 100 * able[str(rate)].mean(),
                    "standard error": 100 * np.linalg.norm(errors) / len(able),
                    "fits": len(able),
                    "over by 3 errors": int((able[str(rate)] > rate + 3 * errors).sum()),
                }


def report(results: pd.DataFrame) -> None:
    for keys in (["group", "set"], ["group"]):
        means = results.groupby([*keys, "method"], sort=False)[["AUROC", "AUPRC"]].mean()
        pairs = means["AUROC"].map("{:.1f}".format) + " / " + means["AUPRC"].map("{:.1f}".format)
        print(f"AUROC / AUPRC\n{pairs.unstack()[results['method'].unique()].to_string()}\n")
    alarms = pd.DataFrame(false_alarms(results[results["method"] == "flowgauge"]))
    print(f"Normal test rows flagged\n{alarms.round(2).to_string(index=False)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--contamination", type=float, default=0.0, help="share of anomalies in training")
    methods = ["log_prob", *BASELINES]
    parser.add_argument("--methods", nargs="*", choices=methods, default=methods, help="beside the score")
    parser.add_argument("--shipped", action="store_true", help="use the weights learnt from all the tables")
    parser.add_argument("--log", type=Path, help="append each result to this JSON Lines file")
    options = parser.parse_args()

    sets = sets_in(options.data, options.groups)
    without_fold = list(map(levels.Weights.from_json, json.loads(FOLD_WEIGHTS.read_text())))
    results = []
    for seed, (group, path) in tqdm(
        [(seed, entry) for seed in options.seeds for entry in sets], disable=None
    ):
        task = load_task(path, seed).contaminated(options.contamination)
        weights = levels.learnt_weights() if options.shipped else without_fold[fold_of(path)]
        with mock.patch.object(levels, "learnt_weights", return_value=weights):
            place = {"group": group, "set": path.stem, "seed": seed}
            found = [place | result for result in measure(task, seed, options.methods)]
        results += found
        if options.log:
            with options.log.open("a") as log:
                log.writelines(json.dumps(result) + "\n" for result in found)
    report(pd.DataFrame(results))


if __name__ == "__main__":
    main()
