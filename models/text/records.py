"""Rows of a table that has texts beside its other columns."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.manifest import Manifest
from flowgauge.models.schema import Reasons, Score
from flowgauge.models.table.containers import (
    Frame,
    are_records,
    columns_of,
    labels_of,
    names_by_position,
    with_names,
)
from flowgauge.models.table.names import find_names
from flowgauge.models.table.schema import TableSchema
from flowgauge.models.text.reasons import explain_words, quote_words
from flowgauge.models.text.schema import NO_WAY_BACK, TextSchema
from flowgauge.models.text.sources import text_of, texts_of_column
from flowgauge.models.text.tokenizer import PADDING, Tokenizer, count_tokens

SLIGHT = 0.1  # nats


def _importance(reason: dict[str, Any]) -> tuple[bool, bool, float]:
    """If no one change matters, the words come first: in a text that is all strange, none does."""
    matters = reason["contribution"] > SLIGHT
    return matters, not matters and "tokens" in reason, reason["contribution"]


class RecordSchema(TextSchema):
    """A float64 row holds the cells of `table`, if there are any, and then the tokens of each of `texts`.

    `related` numbers the table's columns that the texts tell something about.
    """

    unit = "row"
    named = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        texts: list[str],
        table: TableSchema | None,
        source_names: list[str],
        related: Sequence[int] = (),
    ) -> None:
        super().__init__(tokenizer)
        self.texts, self.source_names, self.related = texts, source_names, list(related)
        self.table = table and TableSchema(table.columns, source_names, named=True)
        self.columns = table.columns if table else []
        needed = {*texts, *(table.names if table else ())}
        self.names = [name for name in source_names if name in needed]
        self.width = len(self.columns) + len(texts) * tokenizer.max_tokens
        self.lengths = self._lengths

    def to_manifest(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "texts": self.texts,
            "table": self.table and self.table.to_manifest(),
            "source_names": self.source_names,
            "related": self.related,
            "tokenizer": asdict(self.tokenizer),
        }

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "RecordSchema":
        table = entry["table"] and TableSchema.from_manifest(entry["table"])
        tokenizer = Tokenizer(**entry["tokenizer"])
        return cls(tokenizer, entry["texts"], table, entry["source_names"], entry["related"])

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "named": True,
            "texts": self.texts,
            "max_tokens": self.tokenizer.max_tokens,
            "columns": self.table.describe()["columns"] if self.table else [],
            "ignored": [name for name in self.source_names if name not in self.names],
        }

    def example(self, count: int) -> np.ndarray:
        cells = [self.table.example(count)] if self.table else []
        return np.hstack(cells + [self.tokenizer.example(count)] * len(self.texts), dtype=np.float64)

    def _lengths(self, rows: np.ndarray) -> np.ndarray:
        return len(self.texts) * np.maximum(1, count_tokens(self._tokens(rows)).max(1))

    def _tokens(self, rows: np.ndarray) -> np.ndarray:
        """A view of [rows, texts, tokens]."""
        return rows[:, len(self.columns) :].reshape(len(rows), len(self.texts), self.tokenizer.max_tokens)

    def from_json(self, inputs: list[Any], latent: bool = False, rows_before: int = 0) -> np.ndarray:
        if latent:
            raise InputError(NO_WAY_BACK)
        return self._from_records(inputs, rows_before, takes_text=False)

    def _from_records(self, inputs: list[Any], rows_before: int, takes_text: bool) -> np.ndarray:
        records, texts = [], []
        for at, row in enumerate(inputs, rows_before):
            try:
                records.append(self._record(row))
                texts += self._texts_of_record(records[-1])
            except InputError as error:
                raise InputError(f"row {at + 1} (inputs[{at}]): {error}") from None
        if not (self.table and records):
            return self._joined(None, texts)
        return self._joined(self.table.reader.from_json(records, rows_before, takes_text), texts)

    def _record(self, row: Any) -> dict[Any, Any]:
        if not isinstance(row, dict | list):
            raise InputError(f"it must be an object with the columns {', '.join(self.names[:10])}")
        if isinstance(row, dict):
            return row
        return dict(zip(names_by_position(len(row), self.names, self.source_names, "it"), row, strict=True))

    def _texts_of_record(self, record: dict[Any, Any]) -> list[str]:
        cells = list(record.values())
        return [text_of(cells[at]) for at in find_names(self.texts, list(record), self.source_names)]

    def _texts_of_frame(self, frame: Frame) -> list[tuple[str, ...]]:
        columns, places = columns_of(frame), find_names(self.texts, labels_of(frame), self.source_names)
        return list(zip(*(texts_of_column(columns[at]) for at in places), strict=True))

    def from_python(self, data: Any, latent: bool = False) -> np.ndarray:
        if latent:
            raise InputError(NO_WAY_BACK)
        if are_records(data) or (isinstance(data, list) and all(isinstance(row, str) for row in data)):
            return self._from_records(data, 0, takes_text=True)
        frame = with_names(data, self.names, self.source_names)
        return self.beside(self.table.from_frame(frame) if self.table else None, frame)

    def beside(self, cells: np.ndarray | None, frame: Frame) -> np.ndarray:
        """The rows of a frame whose other cells have been read already."""
        rows = self._texts_of_frame(with_names(frame, self.names, self.source_names))
        return self._joined(cells, [text for row in rows for text in row])

    def _joined(self, cells: np.ndarray | None, texts: list[str]) -> np.ndarray:
        tokens = self.tokenizer(texts).reshape(-1, self.width - len(self.columns))
        cells = np.empty((len(tokens), len(self.columns))) if cells is None else cells
        return np.hstack([cells, tokens], dtype=np.float64)

    def to_frame(self, rows: np.ndarray) -> pd.DataFrame:
        """With the texts left empty, since tokens do not give them back."""
        frame = pd.DataFrame(dict.fromkeys(self.texts, ""), range(len(rows)))
        cells = [self.table.to_frame(self.current_cells(rows))] if self.table else []
        return pd.concat([*cells, frame], axis=1)[list(self.names)]

    def as_sent(self, source: Any, indices: Sequence[int]) -> list[Any]:
        if isinstance(source, list):
            source = [self._record(source[index]) for index in indices]
            indices, texts = range(len(source)), list[Sequence[str]](map(self._texts_of_record, source))
        else:
            source = with_names(source, self.names, self.source_names)
            texts = list(self._texts_of_frame(source))
        cells = self.table.as_sent(source, indices) if self.table else [{}] * len(indices)
        quoted = (dict(zip(self.texts, texts[at], strict=True)) for at in indices)
        return [own | more for own, more in zip(cells, quoted, strict=True)]

    def explain(self, scores_of: Score, rows: np.ndarray, top: int) -> list[Reasons]:
        explanations = []
        for row in rows:
            reasons = self._cell_reasons(scores_of, row, top)
            for index in range(len(self.texts)):
                reasons += self._word_reasons(scores_of, row, index)
            explanations.append(sorted(reasons, key=_importance, reverse=True)[:top])
        return explanations

    def _word_reasons(self, scores_of: Score, row: np.ndarray, index: int) -> Reasons:
        def score(tokens: np.ndarray) -> np.ndarray:
            trials = np.tile(row, (len(tokens), 1))
            self._tokens(trials)[:, index] = tokens
            return scores_of(trials)

        return explain_words(self.tokenizer, score, self._tokens(row[None])[0, index], self.texts[index])

    def _cell_reasons(self, scores_of: Score, row: np.ndarray, top: int) -> Reasons:
        """The table's own reasons, and for a column that goes with the texts, the value that suits them."""
        if self.table is None:
            return []
        count = len(self.columns)

        def without_texts(cells: np.ndarray) -> np.ndarray:
            return scores_of(np.pad(cells, [(0, 0), (0, self.width - count)], constant_values=PADDING))

        score, own = scores_of(row[None])[0], without_texts(row[None, :count])[0]
        (found,) = self.table.explain(without_texts, row[None, :count], top)
        reasons = {reason["column"]: reason for reason in found}
        share = np.exp(min(own - score, 0))  # of the soft maximum
        for reason in reasons.values():
            rest = np.log(max(1 - share, 1e-6)) if share < 1 - 1e-6 else -np.inf
            mended = np.log(max(share, 1e-300)) - reason["contribution"]
            reason["contribution"] = float(-np.logaddexp(rest, mended))
        for index in self.related if score > 0 else ():
            column = self.columns[index]
            trials = np.tile(row, (len(column.usual_values()), 1))
            trials[:, index] = column.usual_values()
            falls = score - scores_of(trials)
            # Unless a value makes the row normal, the fault is the text's.
            if falls.max() >= score and falls.max() > reasons.get(column.field, {}).get("contribution", 0):
                reasons[column.field] = {
                    "column": column.field,
                    "value": self.table.show(index, row[index]),
                    "expected": self.table.show(index, trials[falls.argmax(), index]),
                    "contribution": float(falls.max()),
                }
        return list(reasons.values())

    def quote(self, reasons: Reasons, sent: Any) -> None:
        if self.table:
            self.table.quote([reason for reason in reasons if reason["column"] not in self.texts], sent)
        for name in self.texts:
            own = [reason for reason in reasons if reason["column"] == name]
            quote_words(self.tokenizer, own, sent[name])

    def count_novelties(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        return self.table.count_novelties(self.current_cells(rows)) if self.table else None

    def current_cells(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : len(self.columns)]

    def _column_facts(self, manifest: Manifest) -> dict[str, str]:
        related = ", ".join(dict.fromkeys(self.columns[index].field for index in self.related))
        facts = {"text columns": ", ".join(self.texts)} | ({"they go with": related} if related else {})
        return facts if self.table else facts | super()._column_facts(manifest)

    def facts(self, manifest: Manifest) -> dict[str, str]:
        facts = super().facts(manifest)
        facts["privacy"] += " It also holds other cells of training rows." if self.table else ""
        return facts
