"""Texts converted from the user's forms to the model's int32 matrix of tokens."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import ARROW, Reasons, Schema, Score
from flowgauge.models.table.containers import Frame
from flowgauge.models.table.schema import TableSchema
from flowgauge.models.text.reasons import explain_words, quote_words
from flowgauge.models.text.sources import texts_of, texts_of_list
from flowgauge.models.text.tokenizer import Tokenizer, count_tokens

NO_WAY_BACK = "a model of texts judges their embeddings, and cannot make a text from numbers"


class TextSchema(Schema):
    """A row is one string. `column` is its name in a table, if training found it in one."""

    kind = "text"
    unit = "text"
    media_types = (ARROW, "text/csv", "text/tab-separated-values")
    requires = ("tokenizers",)
    is_costly = True
    chunk_rows = 64

    def __init__(self, tokenizer: Tokenizer, column: str | None = None) -> None:
        self.tokenizer, self.column, self.width = tokenizer, column, tokenizer.max_tokens
        self.lengths = count_tokens

    def to_manifest(self) -> dict[str, Any]:
        return {"kind": self.kind, "column": self.column, "tokenizer": asdict(self.tokenizer)}

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "TextSchema":
        if "texts" in entry:
            from flowgauge.models.text.records import RecordSchema

            return RecordSchema.from_manifest(entry)
        return cls(Tokenizer(**entry["tokenizer"]), entry["column"])

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "column": self.column, "max_tokens": self.tokenizer.max_tokens}

    def example(self, count: int) -> np.ndarray:
        return self.tokenizer.example(count)

    @property
    def most_reasons(self) -> int:
        return self.width

    def parse(self, content: bytes, max_rows: int) -> pd.DataFrame:
        return TableSchema([], [], named=True).parse(content, max_rows)

    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        if latent:
            raise InputError(NO_WAY_BACK)
        return self.tokenizer(texts_of_list(inputs, self.column, rows_before))

    def from_frame(self, frame: Frame) -> np.ndarray:
        return self.from_python(frame)

    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        if latent:
            raise InputError(NO_WAY_BACK)
        return self.tokenizer(texts_of(data, self.column))

    def to_json(self, rows: np.ndarray, latent: bool = False) -> list[Any]:
        raise InputError(NO_WAY_BACK)

    def to_python(self, rows: np.ndarray, latent: bool = False) -> Any:
        raise InputError(NO_WAY_BACK)

    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        texts = texts_of(source, self.column)
        return [texts[index] for index in indices]

    def explain(self, scores_of: Score, rows: np.ndarray, top: int) -> list[Reasons]:
        column = self.column or "text"
        return [explain_words(self.tokenizer, scores_of, row, column)[:top] for row in rows]

    def quote(self, reasons: Reasons, sent: Any) -> None:
        quote_words(self.tokenizer, reasons, sent)

    def facts(self, manifest: Manifest) -> dict[str, str]:
        backbone = manifest["backbone"]
        pooling = " and ".join(backbone["layout"]["pooling"])
        return self._column_facts(manifest) | {
            "backbone": f"{backbone['name']}, {pooling} pooling, {backbone['features']} features, "
            f"the first {self.tokenizer.max_tokens} tokens of a text",
            "privacy": "The model holds no training text. It holds their embeddings, which give away what "
            "they are about.",
        }

    def _column_facts(self, manifest: Manifest) -> dict[str, str]:
        ignored = {
            f"column {name}": f"ignored: {why}" for name, why in manifest["training"]["ignored"].items()
        }
        return ({f"column {self.column}": "text"} if self.column else {}) | ignored


SCHEMA = TextSchema
