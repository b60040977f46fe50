"""How a column's cells are written, where the cells alone can leave it open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Notation:
    """Training learns it, and the model keeps it. An empty text means that nothing is known."""

    decimal_mark: str = ""  # "." or ","
    unit: str = ""  # written beside each number, such as "$" or "ms"
    date_order: str = ""  # what comes first in 01/02/2024: "day" or "month"
    first_year: int = 1969  # a two-digit year lies in the hundred years from this one
    zone: str = ""  # a time with an offset moves to this zone, unless its offset is among `offsets`
    offsets: Sequence[int] = ()  # in minutes east of UTC
    has_date: bool = True
    has_time: bool = True


# The choices that some cells prove: 0.5 proves the decimal mark ".", and 31/01/2024 the order "day".
Prove = Callable[[pa.Array], set[str]]
# From a kind of proof, the cells in doubt with their neighbours, and the saved choice, to the choice that
# holds for them. None means that they must be refused.
Settle = Callable[[Prove, pa.Array, str], str | None]


def as_saved(prove: Prove, text: pa.Array, saved: str) -> str:
    """Settles JSON rows, whose neighbours in a batch may be another caller's."""
    return saved


def as_proven(prove: Prove, text: pa.Array, saved: str) -> str | None:
    """Settles a column that is read whole and by itself."""
    proven = prove(text) or {saved}
    return proven.pop() if len(proven) == 1 else None


UNKNOWN = Notation()
