"""Texts in training."""

from flowgauge.models.model import Model
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.split import Split
from flowgauge.training.table.selection.examples import choose_split
from flowgauge.training.text.audit import audit_texts
from flowgauge.training.text.examples import Texts, holds_texts, open_texts
from flowgauge.training.text.records import train_records
from flowgauge.training.text.train import split_texts, train_texts


def split(texts: Texts, options: Options) -> Split:
    return split_texts(texts, options) if texts.table is None else choose_split(texts.table, options)


def train(texts: Texts, split: Split, options: Options) -> Model:
    is_one_text = texts.table is None and len(texts.names) == 1
    return (train_texts if is_one_text else train_records)(texts, split, options)


PIPELINE = Pipeline(
    recognises=holds_texts,
    open=open_texts,
    split=split,
    train=train,
    report_values=lambda model: {"own_section": "text.html", "facts": model.schema.facts(model.manifest)},
    audit=audit_texts,
)
