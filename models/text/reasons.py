"""Reasons: the words without which a text would be most normal."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any
from unicodedata import category

import numpy as np

from flowgauge.models.schema import Reasons
from flowgauge.models.text.sources import UNSPACED
from flowgauge.models.text.tokenizer import PADDING, Tokenizer, count_tokens

# Each trial runs the encoder. A longer text is first tried in so many stretches, to find where to look.
MOST_TRIALS = 20
_LETTER = rf"[^\W{UNSPACED}]"
_GOES_ON = re.compile(rf"(?:#|{_LETTER}|[\u0300-\u0dff])+")

Span = tuple[int, int]  # of tokens


def explain_words(
    tokenizer: Tokenizer, score: Callable[[np.ndarray], np.ndarray], tokens: np.ndarray, column: str
) -> Reasons:
    """A reason for each word whose removal lowers the score. `quote_words` must then put the words in."""

    def falls(spans: list[Span]) -> np.ndarray:
        trials = np.full((1 + len(spans), len(tokens)), PADDING, dtype=tokens.dtype)
        for trial, (start, end) in zip(trials, [(0, 0), *spans], strict=True):
            trial[: len(tokens) - (end - start)] = np.r_[tokens[:start], tokens[end:]]
        trials[:, 0] = trials[:, 0].clip(min=0)
        scores = score(trials)
        return scores[0] - scores[1:]

    words = _words(tokenizer, tokens)
    if len(words) > MOST_TRIALS:
        stretches = [words[a:b] for a, b in pairwise(np.linspace(0, len(words), MOST_TRIALS + 1, dtype=int))]
        ranking = np.argsort(-falls([(part[0][0], part[-1][1]) for part in stretches]), kind="stable")
        words = [word for at in ranking for word in stretches[at]][: max(MOST_TRIALS, len(stretches[-1]))]
    reasons = [
        {"column": column, "value": None, "expected": None, "contribution": float(fall), "tokens": word}
        for word, fall in zip(words, falls(words), strict=True)
    ]
    return _helpful(reasons)


def _helpful(reasons: Reasons) -> Reasons:
    """The largest first. If no removal helps, as when the text is one word, the least harmful one."""
    reasons = sorted(reasons, key=lambda reason: -reason["contribution"])
    return [reason for reason in reasons if reason["contribution"] > 0] or reasons[:1]


def quote_words(tokenizer: Tokenizer, reasons: list[dict[str, Any]], text: str) -> None:
    """Each word as the caller spelt it, and where it stands in the text."""
    offsets = tokenizer.offsets(text) if reasons else []
    for reason in reasons:
        first, last = reason.pop("tokens")
        start, end = offsets[first][0], offsets[last - 1][1]
        word = text[start:end].lstrip()
        reason.update(value=word, start=end - len(word), end=end)


def _words(tokenizer: Tokenizer, tokens: np.ndarray) -> list[Span]:
    """The tokens of each word, emoji or other symbol. Punctuation is no word."""
    before, after = tokenizer.frame
    ids, words = tokens.astype(np.int64).tolist(), list[Span]()

    def spelt(start: int, end: int) -> str:
        return tokenizer.backend.decode(ids[start:end], skip_special_tokens=False)

    for at in range(before, int(count_tokens(tokens)) - after):
        piece, last_end = spelt(at, at + 1).strip(), words[-1][1] if words else None
        if all(category(character).startswith("P") for character in piece):
            continue
        is_ending = last_end == at - 1 and spelt(at - 1, at) in ("'", "\u2019") and len(piece) < 3  # don't
        is_split_character = "\ufffd" in piece and spelt(at - 1, at).endswith("\ufffd")  # into its bytes
        if is_ending or (
            last_end == at and (is_split_character or _GOES_ON.fullmatch(spelt(at - 1, at + 1).strip()))
        ):
            words[-1] = words[-1][0], at + 1
        else:
            words.append((at, at + 1))
    return words
