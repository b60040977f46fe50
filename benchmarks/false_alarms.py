"""False alarms on ordered, repeated, sorted and grouped rows: `python -m benchmarks.false_alarms DATA`.

Every model is asked for 1%. "gross" is the share flagged of the same rows with one column far out.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from flowgauge import FlowDetector

RATE = 0.01
Case = tuple[str, pd.DataFrame, pd.DataFrame, dict[str, Any]]


def fit(rows: pd.DataFrame, seed: int, **options: Any) -> FlowDetector:
    return FlowDetector(random_state=seed, epochs=1, **options).fit(rows)  # the score does not use the flow


def normal_rows(data: Path, name: str, random: np.random.Generator) -> pd.DataFrame:
    arrays = np.load(data / "tables" / f"{name}.npz")
    return pd.DataFrame(random.permutation(arrays["X"][arrays["y"] == 0])).add_prefix("x")


def ordered(data: Path, random: np.random.Generator) -> Iterator[Case]:
    pump = pd.read_csv(data / "series" / "skab_normal.csv")
    yield "pump", pump[:6000], pump[6000:], {}
    yield "pump, no time column", pump[:6000].drop(columns="time"), pump[6000:], {}
    for memory in (0.3, 0.9, 0.99, 0.999):
        walks = lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=(12_000, 6)), axis=0)
        rows = pd.DataFrame(walks[5000:] + 0.05 * random.normal(size=(7000, 6))).add_prefix("x")
        yield f"sensors, autocorrelation {memory}", rows[:4000], rows[4000:], {}


def changing(data: Path, random: np.random.Generator) -> Iterator[Case]:
    """Three steady columns beside one that changes with time."""
    steps = np.arange(7000)
    recent = 100 + steps // 150 + random.integers(0, 3, len(steps))
    products = np.where(random.random(len(steps)) < 0.3, recent, random.integers(0, 30, len(steps)))
    for name, column in {
        "a meter": random.gamma(9, 0.1, len(steps)).cumsum(),
        "a trend": steps / 300 + random.normal(size=len(steps)),
        "a random walk": random.normal(size=len(steps)).cumsum(),
        "new products": [f"p{number * 7919 % 1009}" for number in products],
    }.items():
        rows = pd.DataFrame(random.normal(size=(len(steps), 3))).add_prefix("x").assign(changing=column)
        yield f"beside {name}", rows[:4000], rows[4000:], {}


def repeated(data: Path, random: np.random.Generator) -> Iterator[Case]:
    for name in ("Waveform", "magic.gamma", "PageBlocks"):
        rows = normal_rows(data, name, random)
        for label, copies in (("2", 2), ("5", 5), ("2 to 10", random.integers(2, 11, 400))):
            chosen = random.permutation(np.repeat(np.arange(400), copies))
            yield f"rows repeated {label} times", rows.iloc[chosen], rows[400:2400], {}


def nearly_repeated(data: Path, random: np.random.Generator) -> Iterator[Case]:
    for name in ("Waveform", "magic.gamma", "PageBlocks"):
        rows = normal_rows(data, name, random)[:2400]
        copies = random.permutation(np.repeat(np.arange(400), random.integers(2, 11, 400)))
        for share in (0.001, 0.01):
            noisy = rows.iloc[np.r_[copies, 400:2400]]
            noisy = noisy + share * rows.std().to_numpy() * random.normal(size=noisy.shape)
            yield f"copies with noise of {share:.1%}", noisy[:-2000], noisy[-2000:], {}


def sorted_files(data: Path, random: np.random.Generator) -> Iterator[Case]:
    for name in ("magic.gamma", "PageBlocks"):
        rows = normal_rows(data, name, random)
        yield "shuffled", rows[:2500], rows[2500:5000], {}
        yield "sorted by a column", rows[:2500].sort_values("x0"), rows[2500:5000], {}


def grouped(data: Path, random: np.random.Generator) -> Iterator[Case]:
    for patients, visits in ((20, 100), (60, 40), (300, 10)):
        patient = random.permutation(np.repeat(np.arange(patients + 200), visits))
        values = random.normal(size=(patients + 200, 8))[patient] + 0.3 * random.normal(
            size=(len(patient), 8)
        )
        rows = pd.DataFrame(values).add_prefix("x").assign(patient=patient)
        yield (
            f"{patients} patients, --group",
            rows[patient < patients],
            rows[patient >= patients],
            {"group": "patient"},
        )


def in_time(data: Path, random: np.random.Generator) -> Iterator[Case]:
    """The ordered cases again, as time series."""
    for name, training, fresh, _ in ordered(data, random):
        if name.startswith("sensors"):
            training, fresh = (rows.assign(time=rows.index) for rows in (training, fresh))
        if "time" in training:
            yield f"{name}, --time", training, fresh, {"time": "time"}


def rates(cases: Callable[..., Iterator[Case]], data: Path, seed: int) -> Iterator[dict[str, Any]]:
    for name, training, fresh, options in cases(data, np.random.default_rng(seed)):
        detector = fit(training, seed, **options)
        column = training.select_dtypes("number").columns[1]
        shifted = [fresh.copy() for _ in range(2)]
        for rows, deviations in zip(shifted, (3, 30), strict=True):
            rows[column] += deviations * training[column].std()
        flagged = [100 * np.mean(detector.p_value(rows) <= RATE) for rows in (fresh, *shifted)]
        yield {"case": name, **dict(zip(("flagged %", "3 deviations %", "gross %"), flagged, strict=True))}


def mixed_tables(data: Path) -> dict[str, pd.DataFrame]:
    import sklearn.datasets

    taxis = pd.read_csv(next((data / "taxis").glob("*.csv")))
    texts = pd.read_csv(data / "text" / "clinc150" / "train.csv")
    return {
        "taxis": taxis,
        "adult": pd.read_csv(data / "adult" / "adult.csv", skipinitialspace=True),
        "nsl_kdd": pd.read_csv(data / "nsl_kdd" / "normal.csv"),
        "diabetes": sklearn.datasets.load_diabetes(as_frame=True, scaled=False).frame,
        "queries": texts.assign(size=texts["text"].str.len(), text=texts["text"].str.split().str[-1]),
    }


def segments(data: Path, seed: int) -> Iterator[dict[str, Any]]:
    tables = mixed_tables(data)
    for name, column in (("taxis", "pickup_borough"), ("nsl_kdd", "protocol_type")):
        rows = tables[name].sample(frac=1, random_state=seed)
        training, fresh = rows[:3500], rows[3500:]
        detectors = {"without %": fit(training, seed), "--segment %": fit(training, seed, segment=column)}
        flags = pd.DataFrame({key: 100 * (found.p_value(fresh) <= RATE) for key, found in detectors.items()})
        for value, own in flags.groupby(fresh[column].to_numpy()):
            yield {"case": f"{name}: {value}", "rows": len(own), **own.mean()}


def drifts(data: Path, seed: int) -> Iterator[dict[str, Any]]:
    """Batches of unshifted rows, tested at 5% so that a few runs can show too many alarms."""
    for name, table in mixed_tables(data).items():
        rows = table.sample(frac=1, random_state=seed)[:6000]
        training, fresh = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        detector = fit(training, seed, arch="realnvp", layers=1, hidden=8)
        short = fresh.astype(dict.fromkeys(fresh.select_dtypes("float").columns, "float32"))
        for batch in (fresh, short, fresh[:200], short[-200:]):
            yield {"case": name, "drifted %": 100 * detector.drift(batch, 0.05)["drifted"]}


def main() -> None:
    parts: dict[str, Callable[[Path, int], Iterator[dict[str, Any]]]] = {
        cases.__name__: lambda data, seed, cases=cases: rates(cases, data, seed)
        for cases in (ordered, changing, repeated, nearly_repeated, sorted_files, grouped, in_time)
    } | {"segments": segments, "drift": drifts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        results = pd.DataFrame(
            row for seed in range(options.seeds) for row in parts[part](options.data, seed)
        )
        cases = results.groupby("case", sort=False)
        worst = {"highest %": cases["flagged %"].max()} if "flagged %" in results else {}
        print(cases.mean().assign(**worst, runs=cases.size()).round(2).to_string(), flush=True)


if __name__ == "__main__":
    main()
