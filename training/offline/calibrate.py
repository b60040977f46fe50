"""Set a model's threshold anew from recent normal rows. Its weights, and so its scores, stay as they are."""

import copy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

from flowgauge.models import store
from flowgauge.models.calibration import Calibration, SegmentedCalibration, rows_needed
from flowgauge.models.errors import InputError
from flowgauge.models.manifest import Manifest, ReferenceEntry
from flowgauge.models.model import Model
from flowgauge.models.store.permissions import Readers
from flowgauge.models.table.cells import fold
from flowgauge.models.table.column import DATE_KINDS, OTHER, Column
from flowgauge.training.data import read_labels
from flowgauge.training.export import Artifact, save
from flowgauge.training.offline.score import read_rows
from flowgauge.training.provenance import data_checksum, fingerprints, were_fitted
from flowgauge.training.report.rates import forward_test, observed_rates
from flowgauge.training.split import FOLDS, MAX_CALIBRATION_ROWS
from flowgauge.training.table.columns import QUANTILES
from flowgauge.training.table.selection.repeats import without_copies

METHOD = "recent"
LEAST_ROWS = 10
PLANTED_ROWS, PLANTED_DEVIATIONS = 1000, 3


@dataclass(frozen=True)
class Scored:
    scores: np.ndarray
    cells: np.ndarray  # each row's value in each of the schema's columns, of which an image has none
    prints: np.ndarray  # its fingerprint
    is_anomaly: np.ndarray  # by the column that training took its labels from, if the data has it

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))


def calibrate(
    source: Path, data: Path, candidate: bool = False, rate: float | None = None, device: str = "auto"
) -> dict[str, Any]:
    """Add a version to the folder of `source`, and return figures that compare the two on `data`."""
    folder, version = store.choose(source)
    manifest, files = store.read(folder, version)
    old = Model.from_files(folder, version, manifest, files, device)
    rate = old.calibration.false_alarm_rate if rate is None else rate
    needed, checksum = max(rows_needed(rate), LEAST_ROWS), data_checksum(data)

    everything, planted = _score(old, data)
    rows, left_out = _usable(old, everything, checksum)
    if len(rows) < needed:
        reasons = "".join(f"; {count} more were {reason}" for reason, count in left_out.items())
        unit = old.schema.unit
        raise InputError(
            f"a false-alarm rate of {rate:g} needs {needed} {unit}s, but there are {len(rows)}{reasons}"
        )
    calibration = _fit(old.calibration, rows, rate)

    manifest = _with_calibration(old, calibration, rows, left_out, checksum)
    new = old.with_manifest(manifest)
    new.readers = old.readers.and_also(Readers.of(data))
    candidate = candidate or version == store.candidate_version(folder)  # which must not go live by the way
    saved = save(new, Artifact(manifest, files), folder, candidate, weights_of=version)

    def figures(model: Model, number: int, flagged: np.ndarray) -> dict[str, Any]:
        own = model.calibration
        return {
            "version": number,
            "false_alarm_rate": own.false_alarm_rate,
            "ood_rate": float(flagged.mean()),
            "threshold": own.threshold(),
            "planted_flagged": float(_flags(own, planted).mean()) if len(planted) else None,
        }

    return {
        "rows": len(rows),
        "left_out": left_out,
        "old": figures(old, version, _flags(old.calibration, rows)),
        "new": figures(new, saved, _flags_when_left_out(calibration, rows)),
        "planted_deviations": PLANTED_DEVIATIONS,
        "thin_segments": _thin_segments(new),
    }


def _score(model: Model, data: Path) -> tuple[Scored, Scored]:
    """All rows of the file, and some of them with a mistake planted."""
    label, width = model.manifest["training"]["parameters"].get("label"), len(model.schema.columns)

    def scored(rows: np.ndarray, is_anomaly: np.ndarray) -> Scored:
        cells = rows[:, :width] if width else np.empty((len(rows), 0))  # its history, if any, comes after
        prints = fingerprints(cells if model.schema.history_rows else rows)
        return Scored(model.evaluate(rows)[1], cells, prints, is_anomaly)

    model.start_job()
    parts, planted = [], None
    for frame, rows in read_rows(model, data):
        labels = [frame[name] for name in frame if label is not None and fold(name) == fold(label)]
        marked = read_labels(labels[0], gaps_are_normal=True) if labels else np.zeros(len(rows), dtype=bool)
        parts.append(scored(rows, marked))
        if planted is None:
            wrong = _with_mistakes(model, rows, np.flatnonzero(~marked))
            planted = scored(wrong, np.ones(len(wrong), dtype=bool))
    if planted is None:
        raise InputError(f"{data} has no rows")
    return Scored(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True))), planted


def _with_mistakes(model: Model, rows: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Some of the `normal` rows, each with one number moved. None if the model has no column of numbers."""
    columns = enumerate(model.schema.columns)
    numbers = [at for at, own in columns if own.kind == "number" and len(own.edges) > 1 and not own.context]
    if not (numbers and len(normal)):
        return np.asarray(rows[:0])
    random = np.random.default_rng(0)
    chosen = random.permutation(normal)[:PLANTED_ROWS]
    wrong = np.asarray(rows[chosen], dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = np.ma.masked_invalid(wrong[:, numbers]).std(0).filled(0)
    picks = random.integers(len(numbers), size=len(wrong))
    place = np.arange(len(wrong)), np.take(numbers, picks)
    wrong[place] += PLANTED_DEVIATIONS * spread[picks] * random.choice([-1, 1], len(wrong))
    return wrong[np.isfinite(wrong[place]) & (spread[picks] > 0)]


def _usable(model: Model, rows: Scored, checksum: str | None) -> tuple[Scored, dict[str, int]]:
    """The rows that stand for new normal ones, and how many were left out, by the reason."""
    training, left_out = model.manifest["training"], {}

    def keep(kept: np.ndarray, reason: str) -> Scored:
        if len(kept) < len(rows):
            left_out[reason] = len(rows) - len(kept)
        return rows.take(kept)

    rows = keep(np.flatnonzero(~rows.is_anomaly), "labelled as anomalies")
    # A row that the model was fitted to looks far more normal than a new one, and would lower the threshold.
    fitted = training.get("fitted_rows")
    seen = were_fitted(fitted, rows.prints) if fitted else np.zeros(len(rows), dtype=bool)
    if checksum and checksum == training.get("data_checksum") and not seen.any():
        raise InputError(
            "the model was trained on this very data; calibrate on normal data that came after it"
        )
    rows = keep(np.flatnonzero(~seen), "used in training")
    timeless = [at for at, column in enumerate(model.schema.columns) if column.kind not in DATE_KINDS]
    if timeless and len(rows) and not model.schema.history_rows:
        columns = [model.schema.columns[at] for at in timeless]
        rows = keep(without_copies(columns, rows.cells[:, timeless]), "copies of other rows")
    most = max(MAX_CALIBRATION_ROWS, model.calibration.size)
    drawn = np.random.default_rng(0).permutation(len(rows))[:most]
    return keep(np.sort(drawn), "not needed"), left_out


def _fit(like: Calibration, rows: Scored, rate: float) -> Calibration:
    whole = Calibration.fit(rows.scores, rate, METHOD)
    if isinstance(like, SegmentedCalibration):
        return SegmentedCalibration.split(whole, like.column, rows.cells[rows.scores.argsort()])
    return whole


def _flags(calibration: Calibration, rows: Scored) -> np.ndarray:
    return calibration.is_ood(calibration.p_values(rows.scores, rows.cells))


def _flags_when_left_out(calibration: Calibration, rows: Scored) -> np.ndarray:
    """Each stretch of the file, under a threshold that the other stretches set."""
    flags, numbers = [], np.arange(len(rows))
    for stretch in np.array_split(numbers, FOLDS):
        others = rows.take(np.delete(numbers, stretch))
        rate = max(calibration.false_alarm_rate, 1 / (len(others) + 1))
        flags.append(_flags(_fit(calibration, others, rate), rows.take(stretch)))
    return np.concatenate(flags)


def _thin_segments(model: Model) -> list[str]:
    """The segments with too few rows for the rate to hold within them."""
    calibration = model.calibration
    if not isinstance(calibration, SegmentedCalibration):
        return []
    column, needed = model.schema.columns[calibration.column], rows_needed(calibration.false_alarm_rate)
    sizes = np.bincount(calibration.segments + 1, minlength=1 + len(column.categories))[1:]  # past the gaps
    named = zip(column.labels(), sizes, strict=False)
    return [name for name, size in named if size < needed and name != OTHER]


def _with_calibration(
    model: Model, calibration: Calibration, rows: Scored, left_out: dict[str, int], checksum: str | None
) -> Manifest:
    """The model's manifest, with all that it said of the old calibration replaced."""
    manifest = copy.deepcopy(model.manifest)
    manifest["calibration"] = calibration.to_manifest()
    earlier, later = np.array_split(rows.scores, 2)
    training = manifest["training"]
    training["forward_test"] = forward_test(earlier, later, calibration.false_alarm_rate)
    training["summary"] |= {"later_rows": observed_rates(earlier, later), "unusual": []}
    before = manifest.get("recalibration")
    manifest["recalibration"] = {
        "weights_of": model.version,
        "trained": before["trained"] if before else manifest["created"],
        "data_checksum": checksum,
        "left_out": left_out,
        "columns": [_reference(*pair) for pair in zip(model.schema.columns, rows.cells.T, strict=True)],
    }
    manifest["created"] = datetime.now(UTC).isoformat(timespec="seconds")
    return manifest


def _reference(column: Column, values: np.ndarray) -> ReferenceEntry:
    numbers = values[~np.isnan(values) & (column.level_of(values) < 0)]
    if column.edges and len(numbers):
        column = replace(column, edges=np.unique(np.quantile(numbers, QUANTILES, method="nearest")).tolist())
    return {"edges": column.edges, "counts": column.histogram(values).tolist()}
