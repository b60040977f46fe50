"""Finds the rows of a request that a model cannot read, so that the others can be answered."""

import re
from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flowgauge.models.errors import InputError
from flowgauge.models.schema import Schema

MAX_ERRORS = 1_000  # each costs two conversions
PART_ROWS = 256

_PLACE = re.compile(r"(\w+) (\d+)( \(inputs\[\d+\]\))?")  # how a schema's error starts if a row is at fault


def find_row_errors(schema: Schema, sent: Any) -> dict[int, str]:
    """For each bad row's index, the message that would have refused the request. Other faults still raise."""
    errors: dict[int, str] = {}
    step = 1 if schema.is_costly else PART_ROWS
    parts = [(start, min(start + step, len(sent))) for start in reversed(range(0, len(sent), step))]
    while parts:
        start, stop = parts.pop()
        try:
            schema.from_request(sent[start:stop])
        except InputError as error:
            if not (place := _PLACE.match(str(error))) or place[1] != schema.unit:
                raise
            at = start + int(place[2]) - 1
            where = f"{schema.unit} {at + 1}" + (f" (inputs[{at}])" if place[3] else "")
            errors[at] = where + str(error)[place.end() :]
            if len(errors) > MAX_ERRORS:
                first = errors[min(errors)]
                raise InputError(f"over {MAX_ERRORS} rows are wrong, such as {first}") from None
            # Columns are read one by one, so an earlier row may yet be wrong in a later column.
            parts += [part for part in ((at + 1, stop), (start, at)) if part[0] < part[1]]
    return errors


def without(sent: Any, indices: Container[int]) -> Any:
    """The other rows, in the same form."""
    kept = [index for index in range(len(sent)) if index not in indices]
    if isinstance(sent, list):
        return [sent[index] for index in kept]
    if isinstance(sent, pd.DataFrame):
        return sent.take(kept).reset_index(drop=True)
    return sent.take(kept) if isinstance(sent, pa.Table) else sent[kept]


def with_gaps(values: Any, errors: dict[int, str]) -> list[Any]:
    """One output of the other rows, with None in the place of each bad one."""
    spread = values.tolist() if isinstance(values, np.ndarray) else list(values)
    for index in sorted(errors):
        spread.insert(index, None)
    return spread
