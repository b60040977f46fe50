"""What the service counts, and its export in Prometheus's format, summed over workers."""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import psutil
from prometheus_client import Metric, generate_latest
from prometheus_client.utils import floatToGoString

from flowgauge.service.monitoring.shared_metrics import SharedMetrics, read_shared_metrics
from flowgauge.service.monitoring.shown_columns import ShownColumns
from flowgauge.service.monitoring.tails import Tails

if TYPE_CHECKING:
    from flowgauge.models.calibration import Verdicts
    from flowgauge.models.model import Model

SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
ROWS = tuple(2**power for power in range(15))
P_VALUES = (0.001, 0.005, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


class Family(NamedTuple):
    kind: str
    help: str
    bounds: tuple[float, ...] = ()
    combine: Callable[..., Any] = sum


FAMILIES = {
    "requests": Family("counter", "Requests answered, by HTTP status"),
    "request_duration_seconds": Family("histogram", "From headers to an answer or a timeout", SECONDS),
    "rows": Family("counter", "Rows scored"),
    "ood_rows": Family("counter", "Rows flagged at the model's own false-alarm rate"),
    "refused_rows": Family("counter", "Rows that got an error of their own, in requests that were answered"),
    "sampled_rows": Family("counter", "Rows drawn"),
    "p_value": Family("histogram", "P-values of the rows scored", P_VALUES),
    "missing_values": Family("counter", "Missing cells in the rows scored"),
    "unseen_values": Family("counter", "Categories not seen in training, in the rows scored"),
    "tail_values": Family("counter", "Values outside the column's central 98% in training"),
    "shadow_rows": Family("counter", "Rows that the candidate scored too"),
    "shadow_ood_rows": Family("counter", "Of the shadowed rows, those that the candidate flagged"),
    "shadow_current_ood_rows": Family("counter", "Of the shadowed rows, those the current version flagged"),
    "shadow_disagreements": Family("counter", "Of the shadowed rows, those that only one version flagged"),
    "shadow_failed_rows": Family("counter", "Rows that the candidate refused or failed on"),
    "batch_rows": Family("histogram", "Rows per model call", ROWS),
    "queue_wait_seconds": Family("histogram", "Time spent waiting for a model call", SECONDS),
    "model_duration_seconds": Family("histogram", "Time per model call, conversion included", SECONDS),
    "reloads": Family("counter", "Attempts to swap in another version, one per worker"),
    "reload_failing": Family("gauge", "1 while the folder's current version is refused", combine=max),
    "model_version": Family("gauge", "Version served, the lowest among workers", combine=min),
    "candidate_version": Family(
        "gauge", "Candidate loaded, the lowest among workers; 0 if none", combine=min
    ),
    "candidate_failing": Family("gauge", "1 while the folder's candidate is refused", combine=max),
    "calibration_rows": Family("gauge", "Rows behind the p-values", combine=max),
    "expected_ood_ratio": Family("gauge", "Share of normal rows that the model flags", combine=max),
    "expected_p_value_ratio": Family("gauge", "Share of normal rows with a p-value up to le", combine=max),
    "expected_tail_ratio": Family("gauge", "Share of normal rows in the column's tails", combine=max),
    "training_rows": Family("gauge", "Rows behind the columns' ranges", combine=max),
    "queued_rows": Family("gauge", "Rows admitted and not yet answered"),
    "workers": Family("gauge", "Workers that are serving"),
    "resident_memory_bytes": Family("gauge", "Resident memory of all workers"),
}


class Histogram:
    """A count per bucket, one for the overflow, then the sum."""

    def __init__(self, shared: SharedMetrics, name: str, labels: dict[str, str]) -> None:
        self._bounds = FAMILIES[name].bounds
        self._cells = shared.cells(name, [labels], len(self._bounds) + 2)
        self._edges, self._counts = np.array([-np.inf, *self._bounds, np.inf]), np.asarray(self._cells)[:-1]

    def observe(self, value: float) -> None:
        cells = self._cells
        cells[bisect_left(self._bounds, value)] += 1
        cells[-1] += value

    def observe_all(self, values: np.ndarray) -> None:
        if len(values) == 1:
            return self.observe(values.item())
        below = np.sort(values).searchsorted(self._edges, "right")
        self._counts += below[1:] - below[:-1]
        self._cells[-1] += values.sum()


class RequestMetrics:
    def __init__(self, shared: SharedMetrics) -> None:
        self._shared = shared
        self._series: dict[tuple[str, str, int], tuple[memoryview[float], Histogram]] = {}

    def declare(self, model: str, endpoint: str, status: int) -> "tuple[memoryview[float], Histogram]":
        """Start a series at 0, so that Prometheus sees its first increase."""
        labels = {"model": model, "endpoint": endpoint}
        count = self._shared.cells("requests", [{**labels, "status": str(status)}])
        series = count, Histogram(self._shared, "request_duration_seconds", labels)
        self._series[model, endpoint, status] = series
        return series

    def record(self, model: str, endpoint: str, status: int, seconds: float) -> None:
        count, duration = self._series.get((model, endpoint, status)) or self.declare(model, endpoint, status)
        count[0] += 1
        if status == 200 or status == 504:  # refusals are quick, and would flatter the latency
            duration.observe(seconds)


class BatchMetrics:
    def __init__(self, shared: SharedMetrics, model: str, endpoint: str) -> None:
        labels = {"model": model, "endpoint": endpoint}
        self.rows = Histogram(shared, "batch_rows", labels)
        self.wait = Histogram(shared, "queue_wait_seconds", labels)
        self.duration = Histogram(shared, "model_duration_seconds", labels)


class ModelMetrics:
    """What one version saw. Its counts go on from those of the version before."""

    _lock = threading.Lock()  # batches end on the loop and in threads, and versions share cells

    def __init__(self, shared: SharedMetrics, model: "Model") -> None:
        self._shared, self._model, self._labels = shared, model, {"model": model.name}
        self._rows, self._flagged, self._sampled = map(self._cell, ("rows", "ood_rows", "sampled_rows"))
        self._refused = self._cell("refused_rows")
        self._p_values = Histogram(shared, "p_value", self._labels)
        self._tails = Tails(model.usual_columns())
        columns = [{**self._labels, "column": column.name} for column in model.schema.columns]
        self._missing, self._unseen, self._in_tails, self._expected_in_tails = (
            np.asarray(shared.cells(name, columns))
            for name in ("missing_values", "unseen_values", "tail_values", "expected_tail_ratio")
        )

    def _cell(self, name: str) -> "memoryview[float]":
        return self._shared.cells(name, [self._labels])

    def announce(self) -> None:
        """Set the gauges that describe the version being served."""
        calibration = self._model.calibration
        self._cell("model_version")[0] = self._model.version
        self._cell("calibration_rows")[0] = calibration.size
        self._cell("expected_ood_ratio")[0] = calibration.false_alarm_rate
        self._cell("training_rows")[0] = self._tails.training_rows
        self._expected_in_tails[:] = self._tails.expected
        # A normal row is as likely to rank at any calibration score as above them all. Ties bend the shape.
        p_values = calibration.p_values(np.append(calibration.scores, np.inf))
        bounds = (*P_VALUES, np.inf)
        buckets = [{**self._labels, "le": floatToGoString(bound)} for bound in bounds]
        shares = np.asarray(self._shared.cells("expected_p_value_ratio", buckets))
        shares[:] = [np.mean(p_values <= bound) for bound in bounds]

    def retire(self) -> None:
        """Clear the gauges that a next version with other columns would not overwrite."""
        self._expected_in_tails[:] = 0

    def count_scored(self, rows: np.ndarray, verdicts: "Verdicts") -> None:
        flagged = int(np.count_nonzero(verdicts.is_ood))
        schema = self._model.schema
        novelties, cells = schema.count_novelties(rows), schema.current_cells(rows)
        in_tails = None if cells is None else self._tails.count(cells)
        with self._lock:
            self._rows[0] += len(rows)
            self._flagged[0] += flagged
            self._p_values.observe_all(verdicts.p_value)
            if novelties is not None:
                self._missing += novelties[0]
                self._unseen += novelties[1]
            if in_tails is not None:
                self._in_tails += in_tails

    def count_refused(self, count: int) -> None:
        with self._lock:
            self._refused[0] += count

    def count_sampled(self, count: int) -> None:
        with self._lock:
            self._sampled[0] += count


class ShadowMetrics:
    """The candidate's verdicts beside the current version's, each at its own rate, on the same rows."""

    _lock = threading.Lock()  # a replaced candidate's last call may overlap the next one's first

    def __init__(self, shared: SharedMetrics, model: str) -> None:
        self._rows, self._flagged, self._flagged_by_current, self._disagreements, self._failed = (
            shared.cells(f"shadow_{name}", [{"model": model}])
            for name in ("rows", "ood_rows", "current_ood_rows", "disagreements", "failed_rows")
        )

    def count_compared(self, current: np.ndarray, candidate: np.ndarray) -> None:
        with self._lock:
            self._disagreements[0] += int(np.count_nonzero(current != candidate))
            self._flagged[0] += int(np.count_nonzero(candidate))
            self._flagged_by_current[0] += int(np.count_nonzero(current))
            self._rows[0] += len(current)

    def count_failed(self, count: int) -> None:
        with self._lock:
            self._failed[0] += count


class Exporter:
    """A prometheus-client collector over the shared metrics of all workers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shown: dict[tuple[str, str], ShownColumns] = defaultdict(ShownColumns)
        self._lock = threading.Lock()

    def render(self) -> bytes:
        with self._lock:
            return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        series: dict[str, dict[tuple, list]] = defaultdict(lambda: defaultdict(list))
        for pid, entries in read_shared_metrics(self._folder):
            memory = _resident_bytes(pid)
            series["resident_memory_bytes"][()].append(memory)
            for name, labels, cells in entries:
                if memory or FAMILIES[name].kind != "gauge":  # a dead worker keeps its counts, not its gauges
                    series[name][tuple(labels.items())].append(cells if len(cells) > 1 else cells[0])
        for name in ("missing_values", "unseen_values", "tail_values"):
            series[name] = self._bounded(name, series[name])
        expected = series["expected_tail_ratio"]
        series["expected_tail_ratio"] = {
            key: expected[key] for key in series["tail_values"] if key in expected
        }
        for name, family in FAMILIES.items():
            metric = Metric(f"flowgauge_{name}", family.help, family.kind)
            for pairs, values in series[name].items():
                _add_samples(metric, family, dict(pairs), family.combine(values))
            yield metric

    def _bounded(self, name: str, counts: dict[tuple, list]) -> dict[tuple, list]:
        """A counter's series by model and column, less those that a wide table has no room for."""
        totals: dict[str, dict[str, float]] = defaultdict(dict)
        for ((_, model), (_, column)), values in counts.items():
            totals[model][column] = sum(values)
        shown = {model: self._shown[name, model].choose(own, monotonic()) for model, own in totals.items()}
        return {key: values for key, values in counts.items() if key[1][1] in shown[key[0][1]]}


def _add_samples(metric: Metric, family: Family, labels: dict[str, str], value: Any) -> None:
    if family.kind != "histogram":
        return metric.add_sample(metric.name + ("_total" if family.kind == "counter" else ""), labels, value)
    counts = np.cumsum(value[:-1])
    for bound, count in zip((*family.bounds, np.inf), counts, strict=True):
        metric.add_sample(f"{metric.name}_bucket", {**labels, "le": floatToGoString(bound)}, count)
    metric.add_sample(f"{metric.name}_count", labels, counts[-1])
    metric.add_sample(f"{metric.name}_sum", labels, value[-1])


def _resident_bytes(pid: int) -> int:
    """0 for a process that has ended, reaped or not."""
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0
