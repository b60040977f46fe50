"""A column that says which rows are anomalies."""

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import as_text

LABELS = {
    **dict.fromkeys(("0", "false", "no", "normal", "inlier"), False),
    **dict.fromkeys(("1", "true", "yes", "anomaly", "outlier", "ood"), True),
}


def read_labels(series: pd.Series, gaps_are_normal: bool = False) -> np.ndarray:
    """True for an anomaly. The index numbers the rows from 0."""
    codes, distinct = series.factorize(use_na_sentinel=False)
    meanings = [
        LABELS.get((as_text(value) or ("0" if gaps_are_normal else "")).casefold()) for value in distinct
    ]
    if None in meanings:
        row = int(np.argmax(codes == meanings.index(None)))
        raise InputError(
            f"row {series.index[row] + 1}, column {series.name!r}: '{series.iloc[row]!s:.60}' "
            "is not a label; use 1 for an anomaly and 0 for a normal row"
        )
    return np.array(meanings, dtype=bool)[codes]
