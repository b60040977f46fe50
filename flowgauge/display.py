"""What the command line prints. Users' text goes out as text, never as markup or control codes."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from flowgauge.models import store
from flowgauge.models.kinds import load_schema
from flowgauge.models.manifest import TrainingEntry, holds_training_rows
from flowgauge.models.table.column import Column
from flowgauge.training.forward_test import describe

COLUMNS_SHOWN = 100
CHANGES_SHOWN = 20


def show_model(folder: Path, version: int) -> None:
    manifest = store.verify(folder, version)
    console = Console(markup=False, highlight=False, emoji=False, width=max(Console().width, 120))
    schema = load_schema(manifest["schema"])
    if schema.columns:
        console.print(_column_table(schema.columns, manifest["training"]["ignored"]), "")
    architecture, calibration = manifest["density"]["architecture"], manifest["calibration"]
    path = store.version_path(folder, version)
    lines = {
        "model": f"{folder.resolve().name}:{version} in {path}",
        "kind": schema.kind,
        "versions": _versions(folder),
        "trained": f"{manifest['created']} on {manifest['training']['rows']} rows",
        "flow": "{name}, {layers} layers, {hidden} hidden units".format_map(architecture),
        "log_prob": manifest["density"]["log_prob"],
        "score": manifest["scorer"]["name"],
        "false-alarm rate": f"{calibration['false_alarm_rate']:.3g}, "
        f"calibrated on {calibration['rows']} {calibration['method']} rows",
    }
    lines |= _split_facts(manifest["training"]) | schema.facts(manifest)
    if holds_training_rows(manifest):
        lines["privacy"] = f"The model holds training {schema.unit}s, so guard it as you guard the data."
    if (path / store.REPORT).exists():
        lines["report"] = str(path / store.REPORT)
    if version == store.candidate_version(folder):
        promote = f"Make it current with `flowgauge promote {shlex.quote(str(folder))}`"
        lines["candidate"] = (
            f"It is not in use: {why}" if (why := store.objection(folder, version)) else promote
        )
    print(_aligned(lines))


def _versions(folder: Path) -> str:
    roles = {store.current_if_any(folder): " (current)", store.candidate_version(folder): " (candidate)"}
    return ", ".join(f"{version}{roles.get(version, '')}" for version in store.versions(folder))


def history_text(folder: Path) -> str:
    changes = store.read_history(folder)
    lines = [
        f"  {time}  {action:<9}  version {version}" for version, action, time in changes[-CHANGES_SHOWN:]
    ]
    title = f"history, the last {CHANGES_SHOWN} of {len(changes)}" if len(changes) > len(lines) else "history"
    return "\n".join(map(_printable, [title, *lines]))


def _split_facts(training: TrainingEntry) -> dict[str, str]:
    facts = {}
    if left_out := training.get("left_out"):
        facts["left out"] = "; ".join(f"{count:,} rows, {reason}" for reason, count in left_out.items())
    if "split" in training:
        facts["split"] = training["split"]
    if "forward_test" in training:
        facts["forward test"] = describe(training["forward_test"])
    return facts


def _column_table(columns: Sequence[Column], ignored: dict[str, str]) -> Table:
    table = Table("column", "read as", box=None, pad_edge=False)
    # In a wide table the plain numbers are the ones to leave out.
    plain = [column.name for column in columns if column.summary() == "number"]
    hidden = set(plain[COLUMNS_SHOWN // 10 :]) if len(columns) > COLUMNS_SHOWN else set()
    for column in columns:
        if column.name not in hidden:
            table.add_row(_printable(column.name), _printable(column.summary()))
    if hidden:
        table.add_row(f"({len(hidden)} more)", "number")
    for name, reason in ignored.items():
        table.add_row(_printable(name), f"ignored: {reason}")
    return table


def evaluation_text(figures: dict[str, float]) -> str:
    lines = {
        "rows": f"{figures['rows']}, of which {figures['anomalies']} are anomalies",
        "AUROC": f"{figures['auroc']:.4f}",
        "AUPRC": f"{figures['auprc']:.4f}",
        "anomalies flagged": f"{figures['detection_rate']:.2%}",
        "normal rows flagged": f"{figures['false_alarm_rate']:.2%} "
        f"({figures['promised_false_alarm_rate']:.2%} promised for rows like the training rows)",
    }
    if "knn_auroc" in figures:
        lines["kNN AUROC, AUPRC"] = f"{figures['knn_auroc']:.4f}, {figures['knn_auprc']:.4f}"
    return _aligned(lines)


def drift_text(result: dict[str, Any]) -> str:
    verdict = "The batch has drifted" if result["drifted"] else "No drift found"
    summary = (
        f"{verdict} (p = {result['p_value']:.2g}). {result['ood_rate']:.2%} of its {result['rows']} rows "
        f"are flagged; {result['expected_ood_rate']:.2%} would be usual."
    )
    shifts = {
        shift[
            "column"
        ]: f"{shift['values']}: {shift['training_share']:.1%} in training, {shift['share']:.1%} now"
        for shift in result["columns"]
    }
    return f"{summary}\n{_aligned(shifts)}" if shifts else summary


def _aligned(lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join(_printable(f"{name:<{width}}  {text}") for name, text in lines.items())


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
