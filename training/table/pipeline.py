"""Tables in training."""

from typing import Any

from flowgauge.models.model import Model
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.pipeline import Pipeline
from flowgauge.training.report.marginals import compare_columns, draw_samples
from flowgauge.training.table.audit import audit_table
from flowgauge.training.table.selection.examples import (
    Examples,
    choose_split,
    drop_copies,
    drop_running,
    read_examples,
)
from flowgauge.training.table.selection.screening import drop_suspects
from flowgauge.training.table.train import train_table


def open_table(data: TrainingData, options: Options) -> Examples:
    examples = drop_running(read_examples(data.take_frame(), options))
    return drop_suspects(drop_copies(examples), options)


def report_values(model: Model) -> dict[str, Any]:
    samples = draw_samples(model)
    marginals = compare_columns(model.schema.columns, samples)
    return {"own_section": "table.html", "marginals": marginals, "samples": len(samples)}


PIPELINE = Pipeline(
    recognises=lambda data, options: True,
    open=open_table,
    split=choose_split,
    train=train_table,
    report_values=report_values,
    audit=audit_table,
)
