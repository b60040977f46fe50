"""Seeded tables that the tests share."""

import numpy as np
import pandas as pd


def numeric_rows(count, seed=0):
    """Four columns; the second follows the first closely."""
    rows = np.random.default_rng(seed).normal(size=(count, 4))
    rows[:, 1] = rows[:, 0] + 0.2 * rows[:, 1]
    return rows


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
