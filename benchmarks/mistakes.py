"""How many planted mistakes the default model flags: `python -m benchmarks.mistakes DATA`.

DATA holds adult/adult.csv and taxis/taxis.csv. The other tables are made up.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from flowgauge import FlowDetector
from tests.tables import invoices, parcel_mistakes, parcels

NOISE = 0.02
CURVES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "a^2": lambda a, b: a * a,
    "a b": lambda a, b: a * b,
    "sin 2a": lambda a, b: np.sin(2 * a),
    "sin 3a + b^2": lambda a, b: np.sin(3 * a) + b * b,
    "sin(a + b)": lambda a, b: np.sin(a + b),
    "a sin b": lambda a, b: a * np.sin(b),
    "sin a sin b": lambda a, b: np.sin(a) * np.sin(b),
}
MONEY = ["fare", "tip", "tolls", "total"]


class Case(NamedTuple):
    name: str
    training: pd.DataFrame
    normal: pd.DataFrame
    mistakes: dict[str, pd.DataFrame]
    rate: float = 0.01


def curved(random: np.random.Generator) -> Iterator[Case]:
    for name, curve in CURVES.items():
        for width in (10, 30):
            rows = random.normal(size=(5000, width))
            rows[:, 2] = curve(rows[:, 0], rows[:, 1]) + NOISE * rows[:, 2]
            frame = pd.DataFrame(rows).add_prefix("c")
            fresh = frame[4000:]
            broken = fresh.assign(c2=fresh["c2"] + 30 * NOISE * random.choice([-1, 1], len(fresh)))
            yield Case(f"{name}, {width} columns", frame[:4000], fresh, {"30 times the noise": broken})


def stores(random: np.random.Generator) -> Iterator[Case]:
    for count, each in ((250, 24), (400, 20)):
        store = random.permutation(np.arange(count * each + 1000) % count)
        frame = pd.DataFrame(
            {"store": [f"s{number}" for number in store], "region": [f"r{number % 8}" for number in store]}
        )
        frame = frame.assign(
            amount=random.lognormal(3, 0.5, len(store)).round(2), items=random.poisson(4, len(store))
        )
        fresh = frame[-1000:]
        wrong = [f"r{number % 8}" for number in store[-1000:] + random.integers(1, 8, 1000)]
        mistakes = {
            "an unknown store": fresh.assign(store="new"),
            "a wrong region": fresh.assign(region=wrong),
        }
        yield Case(f"{count} stores of {each} rows", frame[:-1000], fresh, mistakes)


def order_mistakes(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {
        "the total doubled": rows.assign(total=2 * rows["total"]),
        "kilograms for grams": rows.assign(grams=rows["grams"] / 1000),
        "0 stars": rows.assign(stars=0),
    }


def orders(random: np.random.Generator) -> Iterator[Case]:
    frame = invoices(6003, random)
    training, spoilt, fresh = frame[:5000], frame[5000:5003], frame[5003:]
    yield Case("orders", training, fresh, order_mistakes(fresh))
    with_gaps = training.assign(price=training["price"].mask(training.index % 10 == 0))
    dirty = pd.concat([with_gaps, *order_mistakes(spoilt).values()]).sample(frac=1, random_state=random)
    yield Case("orders with gaps and 3 of each mistake", dirty, fresh, order_mistakes(fresh))


def rules(random: np.random.Generator) -> Iterator[Case]:
    fresh = parcels(2000, random)
    for count in (600, 3000):
        yield Case(f"{count} parcels", parcels(count, random), fresh, parcel_mistakes(fresh))


def adult(data: Path) -> Iterator[Case]:
    frame = pd.read_csv(data / "adult" / "adult.csv", skipinitialspace=True)
    fresh = frame[-2000:]
    mistakes = {
        "Female with Husband": fresh[fresh["relationship"] == "Husband"].assign(sex="Female"),
        "HS-grad with education-num 2": fresh[fresh["education"] == "HS-grad"].assign(**{"education-num": 2}),
        "capital-gain -100": fresh.assign(**{"capital-gain": -100}),
    }
    yield Case("adult", frame[:-2000], fresh, mistakes)


def taxi_mistakes(trips: pd.DataFrame, random: np.random.Generator) -> dict[str, pd.DataFrame]:
    trips = trips.dropna(subset="pickup_zone")
    elsewhere = [
        random.choice(np.flatnonzero(trips["pickup_borough"] != own)) for own in trips["pickup_borough"]
    ]
    zones, boroughs = (trips[name].to_numpy()[elsewhere] for name in ("pickup_zone", "pickup_borough"))
    return {
        "a fare times 100": trips.assign(fare=trips["fare"] * 100),
        "all money times 100": trips.assign(**{name: trips[name] * 100 for name in MONEY}),
        "fare and tip swapped": trips.assign(fare=trips["tip"], tip=trips["fare"]),
        "a wrong borough": trips.assign(pickup_borough=boroughs),
        "a zone of another borough": trips.assign(pickup_zone=zones),
    }


def taxis(data: Path, random: np.random.Generator) -> Iterator[Case]:
    frame = pd.read_csv(data / "taxis" / "taxis.csv", parse_dates=["pickup", "dropoff"]).sort_values("pickup")
    training, fresh = frame[frame["pickup"] < "2019-03-22"], frame[frame["pickup"] >= "2019-03-22"]
    mistakes = taxi_mistakes(fresh, random)
    yield Case("taxis", training, fresh, mistakes)
    yield Case("taxis at a rate of 0.002", training, fresh, mistakes, 0.002)
    dirty, wrong = training.copy(), list(taxi_mistakes(training, random).values())
    for place, label in enumerate(random.choice(wrong[0].index, len(training) // 50, replace=False)):
        dirty.loc[label] = wrong[place % len(wrong)].loc[label]
    yield Case("taxis with 2% of such mistakes", dirty, fresh, mistakes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    print("| table | mistake | flagged | median p-value | normal rows flagged |\n" + "|---" * 5 + "|")
    cases = (
        *curved(random),
        *stores(random),
        *adult(options.data),
        *taxis(options.data, random),
        *orders(random),
        *rules(random),
    )
    for case in cases:
        if options.only in case.name:
            # The score does not read the flow, so a token one will do.
            detector = FlowDetector(
                "auto", case.rate, options.seed, layers=1, hidden=8, epochs=1, device="cpu"
            )
            alarms = np.mean(detector.fit(case.training).predict(case.normal) == -1)
            for name, rows in case.mistakes.items():
                p_values = detector.p_value(rows)
                flagged = np.mean(p_values <= case.rate)
                print(f"| {case.name} | {name} | {flagged:.1%} | {np.median(p_values):.4f} | {alarms:.1%} |")


if __name__ == "__main__":
    main()
