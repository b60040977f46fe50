"""Seeded tables that the tests share."""

import numpy as np
import pandas as pd


def numeric_rows(count, seed=0):
    """Four columns; the second follows the first closely."""
    rows = np.random.default_rng(seed).normal(size=(count, 4))
    rows[:, 1] = rows[:, 0] + 0.2 * rows[:, 1]
    return rows


def spectra(count, seed=0, mixed=False):
    """Noisy readings in 24 bands, of two of three substances each. `mixed` ones have all three."""
    random = np.random.default_rng(seed)
    peaks = 6 * np.exp(-(((np.arange(24) - np.array([[5], [12], [19]])) / 4) ** 2))
    shares = random.dirichlet([30, 30, 30] if mixed else [1, 1, 1e-3], count)
    return random.permuted(shares, axis=1) @ peaks + random.normal(size=(count, 24))


def mixed_rows(count, seed=0):
    """Web requests, with text, a flag, counts, heavy tails, gaps and a column that is mostly 0."""
    random = np.random.default_rng(seed)
    service = random.choice(["http", "smtp", "ftp"], count, p=[0.6, 0.3, 0.1])
    size = np.exp(random.normal(np.select([service == "http", service == "smtp"], [6, 8], 11), 0.5)).round()
    return pd.DataFrame(
        {
            "bytes": size.astype(int),
            "service": service,
            "seconds": np.log(size) + random.normal(0, 0.1, count),
            "load": np.where(random.random(count) < 0.1, np.nan, random.normal(50, 5, count)),
            "fee": np.where(random.random(count) < 0.7, 0, random.gamma(4, 2, count).round(2)),
            "secure": random.random(count) < 0.8,
        }
    )


def invoices(count, seed=0):
    """Skewed amounts, of which the total is a product of three others."""
    random = np.random.default_rng(seed)
    service = random.choice(["post", "courier"], count)
    items, price = 1 + random.poisson(2, count), random.lognormal(3, 1.5, count).round(2) + 1
    discount = random.choice([0, 0.1, 0.25], count, p=[0.7, 0.2, 0.1])
    return pd.DataFrame(
        {
            "service": service,
            "items": items,
            "price": price,
            "discount": discount,
            "total": (items * price * (1 - discount)).round(2),
            "grams": random.gamma(3, 200, count).round(),
            "stars": random.integers(1, 6, count),
        }
    )


def parcels(count, seed=0):
    """Rows in which one column decides something about another."""
    random = np.random.default_rng(seed)
    status = random.choice(["sent", "delivered", "returned"], count, p=[0.25, 0.6, 0.15])
    pays_cash, kilos = random.random(count) < 0.3, random.lognormal(0, 1, count)
    north, east = random.normal(size=(2, count)) * np.where(random.random(count) < 0.2, np.nan, 1)
    prices = np.random.default_rng(0).lognormal(3, 1, 60).round(2)
    product, code = random.integers(60, size=count), random.choice([200, 304, 404], count, p=[0.7, 0.2, 0.1])
    return pd.DataFrame(
        {
            "status": status,
            "refund": np.where(status == "returned", random.lognormal(3, 1, count).round(2), np.nan),
            "payment": np.where(pays_cash, "cash", "card"),
            "tip": random.gamma(3, size=count).round(2) * (~pays_cash & (random.random(count) < 0.6)),
            "kilos": kilos,
            "size": np.digitize(kilos, [0.5, 2, 4]),
            "is_heavy": kilos > 1.5,
            "north": north,
            "east": east,
            "product": [f"p{number}" for number in product],
            "price": prices[product],
            "code": code,
            "bytes": random.lognormal(8, 1, count).round() * (code != 304),
        }
    )


def parcel_mistakes(rows):
    return {
        "refund": rows[rows["status"] == "delivered"].assign(refund=20.0),
        "no refund": rows[rows["status"] == "returned"].assign(refund=np.nan),
        "cash tip": rows[rows["payment"] == "cash"].assign(tip=2.5),
        "size": rows[rows["size"] == 3].assign(size=2),
        "flag": rows.assign(is_heavy=~rows["is_heavy"]),
        "half a place": rows.dropna(subset="east").assign(north=np.nan),
        "price": rows.assign(price=rows["price"] * 1.3),
        "another's price": rows.assign(price=np.roll(rows["price"], 1)),
        "new code": rows[rows["code"] == 200].assign(code=201),
        "bytes": rows[rows["code"] == 304].assign(bytes=3000),
    }
