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
from flowgauge.training.report.rates import describe

COLUMNS_SHOWN = 100
CHANGES_SHOWN = 20
ROWS_SHOWN = 5


def show_model(folder: Path, version: int) -> None:
    manifest = store.verify(folder, version)
    console = Console(markup=False, highlight=False, emoji=False, width=max(Console().width, 120))
    schema = load_schema(manifest["schema"])
    if schema.columns:
        console.print(_column_table(schema.columns, manifest["training"]["ignored"]), "")
    architecture, calibration = manifest["density"]["architecture"], manifest["calibration"]
    path, recalibration = store.version_path(folder, version), manifest.get("recalibration")
    trained = recalibration["trained"] if recalibration else manifest["created"]
    lines = {
        "model": f"{folder.resolve().name}:{version} in {path}",
        "kind": schema.kind,
        "versions": _versions(folder),
        "trained": f"{trained} on {manifest['training']['rows']} rows",
        "flow": "{name}, {layers} layers, {hidden} hidden units".format_map(architecture),
        "log_prob": manifest["density"]["log_prob"],
        "score": manifest["scorer"]["name"],
        "false-alarm rate": f"{calibration['false_alarm_rate']:.3g}, "
        f"calibrated on {calibration['rows']} {calibration['method']} rows",
    }
    if recalibration:
        source = recalibration["weights_of"]
        lines["recalibrated"] = f"{manifest['created']}, with the weights of version {source}"
    lines |= _split_facts(manifest["training"])
    if holds_training_rows(manifest):
        lines["privacy"] = f"The model holds training {schema.unit}s, so guard it as you guard the data."
    lines |= schema.facts(manifest)
    if (path / store.REPORT).exists():
        lines["report"] = str(path / store.REPORT)
    print(_aligned(lines | _candidate_facts(folder, version)))


def _candidate_facts(folder: Path, version: int) -> dict[str, str]:
    if version != store.candidate_version(folder):
        return {}
    if objection := store.objection(folder, version):
        return {"candidate": f"It is not in use: {objection}"}
    return {"candidate": f"Make it current with `flowgauge promote {shlex.quote(str(folder))}`"}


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
        facts["left out"] = _left_out(left_out)
    if "split" in training:
        facts["split"] = training["split"]
    if "forward_test" in training:
        facts["forward test"] = describe(training["forward_test"])
    return facts


def _left_out(counts: dict[str, int]) -> str:
    return "; ".join(f"{count:,} rows, {reason}" for reason, count in counts.items())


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
    lines = {"rows": "{rows}, of which {anomalies} are anomalies".format_map(figures)}
    lines |= _detection_facts(figures)
    promised = figures["promised_false_alarm_rate"]
    lines["normal rows flagged"] += f" ({promised:.2%} promised for rows like the training rows)"
    if "pixel_auroc" in figures:
        lines["pixel AUROC, AUPRC"] = f"{figures['pixel_auroc']:.4f}, {figures['pixel_auprc']:.4f}"
    if "knn_auroc" in figures:
        lines["kNN AUROC, AUPRC"] = f"{figures['knn_auroc']:.4f}, {figures['knn_auprc']:.4f}"
    return _aligned(lines)


def _detection_facts(figures: dict[str, Any]) -> dict[str, str]:
    return {
        "AUROC": f"{figures['auroc']:.4f}",
        "AUPRC": f"{figures['auprc']:.4f}",
        "anomalies flagged": f"{figures['detection_rate']:.2%}",
        "normal rows flagged": f"{figures['false_alarm_rate']:.2%}",
    }


def drift_text(result: dict[str, Any]) -> str:
    verdict = "The batch has drifted" if result["drifted"] else "No drift found"
    summary = (
        f"{verdict} (p = {result['p_value']:.2g}). {result['ood_rate']:.2%} of its {result['rows']} rows "
        f"are flagged; {result['expected_ood_rate']:.2%} would be usual."
    )
    change = "{values}: {training_share:.1%} in {reference}, {share:.1%} now"
    shifts = {own["column"]: change.format(**own, reference=result["reference"]) for own in result["columns"]}
    return f"{summary}\n{_aligned(shifts)}" if shifts else summary


def calibration_text(folder: Path, result: dict[str, Any]) -> str:
    old, new = result["old"], result["new"]
    lines = {
        "model": f"{folder.resolve().name}:{new['version']}, with the weights of version {old['version']}",
        "versions": _versions(folder),
        "calibrated on": f"{result['rows']:,} rows, for a false-alarm rate of {new['false_alarm_rate']:.2%}",
        **({"left out": _left_out(result["left_out"])} if result["left_out"] else {}),
        "flagged before": f"{old['ood_rate']:.2%} of them",
        "flagged now": f"{new['ood_rate']:.2%}, each under a threshold that the other rows set",
        "threshold": f"a score of {old['threshold']:.4g} before, and {new['threshold']:.4g} now",
    }
    if new["planted_flagged"] is not None:
        lines["sensitivity"] = (
            f"with one number moved by {result['planted_deviations']} standard deviations, "
            f"{old['planted_flagged']:.1%} of the rows were flagged before, "
            f"and {new['planted_flagged']:.1%} are now"
        )
    elif new["threshold"] > old["threshold"]:
        lines["sensitivity"] = "an anomaly with a score between those two is no longer flagged"
    if thin := result["thin_segments"]:
        more = ", ..." * (len(thin) > ROWS_SHOWN)
        lines["too few rows"] = f"the rate may not hold within {', '.join(thin[:ROWS_SHOWN])}{more}"
    return _aligned(lines | _candidate_facts(folder, new["version"]))


def comparison_text(result: dict[str, Any]) -> str:
    parts = [f"The two disagree on {result['disagreements']:,} of {result['rows']:,} rows."]
    for model in result["models"]:
        lines = {
            "model": model["model"],
            "flagged": f"{model['ood_rate']:.2%} "
            f"({model['promised_false_alarm_rate']:.2%} promised for normal rows)",
        }
        if "auroc" in model:
            lines |= _detection_facts(model)
        lines["flagged by it alone"] = f"{model['flagged_alone']:,} rows"
        if reasons := list(model["main_reasons"].items())[:ROWS_SHOWN]:
            counts = ", ".join(f"{column} in {count}" for column, count in reasons)
            lines["main reason"] = f"{counts}, of the {len(model['rows_flagged_alone'])} most unusual"
        for row in model["rows_flagged_alone"][:ROWS_SHOWN]:
            why = [f"; {_reason(reason)}" for reason in row["reasons"][:1]]
            p_values = f"p = {row['p_value']:.3g} against {row['other_p_value']:.3g}"
            lines[f"  {row.get('file') or 'row ' + str(row['row'])}"] = "".join([p_values, *why])
        parts.append(_aligned(lines))
    return "\n\n".join(parts)


def _reason(reason: dict[str, Any]) -> str:
    if "start" in reason:
        return f"{reason['column']} has the word {reason['value']}"
    return f"{reason['column']} is {_cell(reason['value'])}, expected {_cell(reason['expected'])}"


def _cell(value: Any) -> str:
    return "missing" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _aligned(lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join(_printable(f"{name:<{width}}  {text}") for name, text in lines.items())


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
