"""Choose which categories of a column are known by name, and which are pooled as "other"."""

from dataclasses import replace

import numpy as np

from flowgauge.models.table.column import Column

MAX_CATEGORIES = 1000
MAX_BESIDE_POOL = 200  # where some must be pooled anyway, more names would slow the flow for little gain
NOVELTY_SHARE = 0.002  # where new categories come more often than this, "other" is a normal outcome


def learn_categories(column: Column, known: np.ndarray) -> tuple[Column, np.ndarray]:
    """The column with its commonest categories, and the new code of each old one.

    A value that a single row holds may identify a person, so it is never kept.
    """
    counts = np.bincount(known.astype(np.int64), minlength=len(column.categories))
    by_count = np.argsort(-counts, kind="stable")
    repeated = by_count[counts[by_count] > 1]
    kept = np.sort(repeated if len(repeated) <= MAX_CATEGORIES else repeated[:MAX_BESIDE_POOL])
    codes = np.full(len(counts), float(len(kept)))
    codes[kept] = np.arange(len(kept))
    # By Good and Turing, the share of values seen once estimates the chance that the next one is new.
    pools = (counts == 1).sum() > NOVELTY_SHARE * len(known) or len(kept) < len(repeated)
    levels = [float(code) for code in range(len(kept) + bool(pools))]
    return replace(column, categories=[column.categories[code] for code in kept], levels=levels), codes
