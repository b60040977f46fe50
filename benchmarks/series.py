"""Detection in time series, and what a row costs over HTTP: `python -m benchmarks.series DATA`.

DATA holds series/FAMILY/NAME/, each with train.parquet and the test.parquet that follows it. The score's
design was chosen on every second series of each family, from the first, and then revised once with the second
half in view. That half is also shown alone.
"""

import argparse
import http.client
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score
from tqdm import tqdm

from flowgauge import FlowDetector
from tests.serving import serve

LEAST_NORMAL_ROWS = 50
TIMED = ("nab/nyc_taxi", "skab/valve1-0", "nasa/E-3", "tep/fault-04")
ROUNDS, REQUESTS = 5, 200


def read(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    train, test = (pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "test"))
    return train, test, test.pop("anomaly").to_numpy() == 1


def measure(folder: Path, epochs: int | None) -> dict[str, float]:
    train, test, labels = read(folder)
    model = FlowDetector(time="time", random_state=0, epochs=epochs).fit(train).model_
    model.fast_methods = ()  # converting to ONNX would take longer than scoring does
    _, scores, _, flagged = model.judge(model.schema.with_history(train, test))
    first, spans = labels.argmax(), np.cumsum(np.diff(labels.astype(int), prepend=0) == 1)[labels]
    forward = model.manifest["training"]["forward_test"]
    alarms = flagged[:first].mean() if first > LEAST_NORMAL_ROWS else np.nan
    return {
        "AUROC": roc_auc_score(labels, scores),
        "AUPRC": average_precision_score(labels, scores),
        "false alarms": alarms,
        "spans caught": pd.Series(flagged[labels]).groupby(spans).any().mean(),
        "at most the forward test's upper bound": np.nan
        if np.isnan(alarms)
        else float(alarms <= forward["high"]),
    }


def accuracy(data: Path, families: list[str], epochs: int | None, out: Path | None) -> None:
    folders = {family: sorted((data / "series" / family).iterdir()) for family in families}
    series = [
        (family, place % 2 == 1, path) for family in families for place, path in enumerate(folders[family])
    ]
    results = pd.DataFrame(
        {"family": family, "second half": is_second, "name": path.name, **measure(path, epochs)}
        for family, is_second, path in tqdm(series, disable=None)
    )
    if out is not None:
        results.to_csv(out, index=False)
    for title, part in (("all series", results), ("second half", results[results["second half"]])):
        means = 100 * part.drop(columns=["second half", "name"]).groupby("family").mean()
        means.loc["mean"] = means.mean()
        print(f"\n{title}\n{means.round(1).to_string()}")
        print(f"median false alarms: {part['false alarms'].median():.1%}")


def latency(data: Path) -> None:
    """One caller with a kept connection. The time is from sending a prepared body to having the reply."""
    with tempfile.TemporaryDirectory() as scratch:
        bodies = {}
        for name in TIMED:
            train, test, _ = read(data / "series" / name)
            rows = json.loads(test.to_json(orient="records", date_format="iso", date_unit="s"))
            for kind, options in (("table", {"ignore": ["time"]}), ("series", {"time": "time"})):
                detector = FlowDetector(random_state=0, epochs=1, **options).fit(train)  # type: ignore[arg-type]
                folder = detector.save(Path(scratch) / f"{name.split('/')[0]}-{kind}")
                count = detector.model_.schema.history_rows
                history = {"history": rows[:count]} if count else {}
                bodies[folder] = json.dumps(
                    {"model": folder.name, "inputs": [rows[count]], **history}
                ).encode()
        with serve(*bodies) as server:
            connection = http.client.HTTPConnection("127.0.0.1", server.port)

            def seconds(body: bytes) -> float:
                start = time.perf_counter()
                connection.request("POST", "/log_prob", body, {"Content-Type": "application/json"})
                assert b'"score"' in connection.getresponse().read()
                return time.perf_counter() - start

            rounds = [
                [statistics.median(seconds(body) for _ in range(REQUESTS)) for body in bodies.values()]
                for _ in range(ROUNDS)
            ]
    for name, (table, series) in zip(TIMED, 1000 * np.median(rounds, axis=0).reshape(-1, 2), strict=True):
        print(f"{name}: table {table:.2f} ms, series {series:.2f} ms, {series / table:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--families", nargs="+", default=["nab", "nasa", "skab", "tep"])
    parser.add_argument("--epochs", type=int, help="of the flow, which has no part in the score")
    parser.add_argument("--out", type=Path, help="a CSV file for each series' figures")
    parser.add_argument(
        "--latency", action="store_true", help="time one new row against a table model instead"
    )
    arguments = parser.parse_args()
    if arguments.latency:
        latency(arguments.data)
    else:
        accuracy(arguments.data, arguments.families, arguments.epochs, arguments.out)


if __name__ == "__main__":
    main()
