"""From texts to rows of token numbers, with the encoder's own tokenizer."""

import base64
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from flowgauge.models.extras import require

PADDING = -1  # not the vocabulary's own padding token, which a text may spell out
# The encoder reads so few tokens that a text can be cut to this many characters for each, to bound the work.
CHARACTERS_PER_TOKEN = 32
TEXTS_AT_ONCE = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")  # half an emoji, as left by cutting a string in JavaScript


def count_tokens(tokens: np.ndarray) -> np.ndarray:
    return np.count_nonzero(tokens != PADDING, axis=-1)


@dataclass(frozen=True)
class Tokenizer:
    """A row holds a text's first `max_tokens` tokens, with the prompt and special tokens, then PADDING."""

    definition: str = field(repr=False)  # the encoder's tokenizer.json, as `pack` gives it
    max_tokens: int
    prompt: str = ""
    unknown: int | None = None  # the token for what is not in the vocabulary, if there is one

    @staticmethod
    def pack(tokenizer_json: str) -> str:
        return base64.b64encode(zlib.compress(tokenizer_json.encode())).decode()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, tuple(getattr(self, entry.name) for entry in fields(self))

    @cached_property
    def backend(self) -> Any:
        tokenizer_json = zlib.decompress(base64.b64decode(self.definition)).decode()
        backend = require("tokenizers", "text").Tokenizer.from_str(tokenizer_json)
        backend.no_padding()
        backend.enable_truncation(self.max_tokens)
        return backend

    @cached_property
    def frame(self) -> tuple[int, int]:
        """How many tokens come before a text's own, and how many after."""
        encoding = self.backend.encode(self.prompt + "a")
        own = [at for at, (_, end) in enumerate(encoding.offsets) if end > len(self.prompt)] or [0]
        return own[0], max(0, len(encoding.ids) - own[-1] - 1)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        rows = np.full((len(texts), self.max_tokens), PADDING, dtype=np.int32)
        rows[:, 0] = 0  # an encoder needs one token, and some tokenizers give none for an empty text
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            prepared = [self._prepared(text) for text in texts[start : start + TEXTS_AT_ONCE]]
            for row, encoding in zip(rows[start:], self.backend.encode_batch_fast(prepared), strict=False):
                row[: len(encoding)] = encoding.ids
        return rows

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """For each token of the text's row, where it starts and ends in the text."""
        shift = len(text) - len(text.lstrip()) - len(self.prompt)
        offsets = self.backend.encode(self._prepared(text)).offsets
        return [(max(0, start + shift), max(0, end + shift)) for start, end in offsets]

    def _prepared(self, text: str) -> str:
        text = text.strip()[: CHARACTERS_PER_TOKEN * self.max_tokens]
        return self.prompt + (text if text.isascii() else _SURROGATE.sub("\ufffd", text))

    def example(self, count: int) -> np.ndarray:
        """Made-up texts of several lengths. Among more than eight, the last is as long as can be."""
        words = "the quick brown fox jumps over the lazy dog".split()  # noqa: SIM905
        texts = [" ".join(np.roll(words, at)[: (5 + 3 * at) % 10]) for at in range(count)]
        if count > 8:
            texts[-1] = " ".join(words * self.max_tokens)
        return self(texts)
