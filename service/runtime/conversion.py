"""From rows as a caller sent them to a model's rows."""

from typing import Any

import numpy as np

from flowgauge.models.schema import Schema


def convert(schema: Schema, sent: Any, history: Any = None) -> np.ndarray:
    """`sent` is a list as JSON gives it, an array or a table. `history` is of the same form."""
    if schema.history_rows:
        return schema.with_history(sent[:0] if history is None else history, sent)
    if isinstance(sent, list):
        return schema.from_json(sent)
    return schema.from_array(sent) if isinstance(sent, np.ndarray) else schema.from_frame(sent)
