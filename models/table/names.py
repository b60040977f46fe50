"""Finds columns by name, in whatever letter case, in time that grows with their number alone."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import fold


def find_names(names: Iterable[str], labels: Sequence[Any], taken: Collection[str] = ()) -> list[int]:
    """Where each name is among `labels`. A label in `taken` is a column's own, and stands for no other."""
    exact, folded = defaultdict(list), defaultdict(list)
    for position, label in enumerate(labels):
        exact[str(label)].append(position)
        if label not in taken:
            folded[fold(label)].append(position)
    positions = []
    for name in names:
        matches = exact.get(name) or folded.get(fold(name), [])
        if len(matches) > 1:
            raise InputError(f"column {name!r} is there {len(matches)} times")
        if not matches:
            spare = [str(label)[:80] for label in labels[:5000] if label not in taken]
            close = difflib.get_close_matches(name, spare, n=1, cutoff=0.7)
            hint = f"; is {close[0]!r} meant for it?" if close else ""
            raise InputError(f"column {name!r} is absent{hint}")
        positions += matches
    return positions


def match_name(name: str, labels: Sequence[Any]) -> Any:
    """The label that means `name`."""
    return labels[find_names([name], labels)[0]]
