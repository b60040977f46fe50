"""Repeated texts. A held-out text whose twin was fitted would look far more normal than a new one."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from flowgauge.models.table.cells import fold
from flowgauge.training.table.selection.repeats import MOST_COPIES

MOST_TEXTS = 25_000  # that a model keeps; the search among them then takes a sixth of MiniLM's time
_NO_WORDING = re.compile(r"[\s!-/:-@\[-`{-~]+")  # space and ASCII punctuation


class Repeats(NamedTuple):
    """Texts are the same if they differ only in letter case, space and punctuation."""

    first: np.ndarray  # for each text, the number of the first that is the same
    is_common: np.ndarray  # for each text, whether it comes back more often than copying would explain

    def kept(self, seed: int) -> np.ndarray:
        """The numbers of the different texts, in order. Of too many, the common ones and a random draw."""
        distinct = np.random.default_rng(seed).permutation(np.unique(self.first))
        common_first = np.argsort(~self.is_common[distinct], kind="stable")
        kept = distinct[common_first][:MOST_TEXTS]
        return np.sort(kept)


def find_repeats(texts: Sequence[str]) -> Repeats:
    wordings = [_NO_WORDING.sub("", fold(text)) or text.strip() for text in texts]
    codes = pd.factorize(np.array(wordings, object))[0]
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    return Repeats(first[codes], counts[codes] > MOST_COPIES * np.median(counts))
