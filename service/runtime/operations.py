"""What the batcher does with a batch: convert, call the model, calibrate and count, all once per batch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgauge.models.errors import InputError
from flowgauge.models.schema import LazyRows
from flowgauge.service.api.protocol import SampleRequest
from flowgauge.service.monitoring.metrics import ModelMetrics
from flowgauge.service.runtime.batcher import Job, Outputs

if TYPE_CHECKING:
    from flowgauge.models.model import Model

Errors = dict[Job, Exception]


class Operations:
    """A job's payload is an array that is ready for the model, or else the request's own JSON."""

    def __init__(self, model: "Model", metrics: ModelMetrics) -> None:
        self._model = model
        self._schema = model.schema
        self._metrics = metrics

    def log_prob(self, jobs: list[Job]) -> tuple[Outputs, Errors]:
        rows, errors = self._gather_rows(jobs)
        if rows is None:
            return (), errors
        # Findings cost nothing more, so requests with and without maps share their batches.
        verdicts, findings = self._model.inspect(rows)
        if jobs[0].option:  # monitored
            self._metrics.count_scored(rows, verdicts)
        if findings is not None:
            return [*verdicts, findings], errors
        # Lists are quicker to cut and serialise a few rows at a time.
        return verdicts if jobs[0].call.is_bulk else [values.tolist() for values in verdicts], errors

    def explain(self, jobs: list[Job]) -> tuple[Outputs, Errors]:
        rows, errors = self._gather_rows(jobs)
        if rows is None:
            return (), errors
        return [self._model.explain(rows, top=jobs[0].option)], errors

    def sample(self, jobs: list[Job]) -> tuple[Outputs, Errors]:
        noise, errors = self._gather_noise(jobs)
        if noise is None:
            return (), errors
        rows, log_prob = self._model.sample(noise)
        self._metrics.count_sampled(len(rows))
        as_json = jobs[0].option
        return (self._schema.to_json(rows) if as_json else rows, log_prob), errors

    def encode(self, jobs: list[Job]) -> tuple[Outputs, Errors]:
        rows, errors = self._gather_rows(jobs)
        if rows is None:
            return (), errors
        layers = self._model.encode(rows)[0 if jobs[0].option else -1 :]
        return [self._schema.to_json(points, latent=True) for points in layers], errors

    def decode(self, jobs: list[Job]) -> tuple[Outputs, Errors]:
        latent, errors = self._gather_rows(jobs, latent=True)
        if latent is None:
            return (), errors
        *between, rows = self._model.decode(latent)[0 if jobs[0].option else -1 :]
        layers = [self._schema.to_json(points, latent=True) for points in between]
        return [*layers, self._schema.to_json(rows)], errors

    def _gather_rows(self, jobs: list[Job], latent: bool = False) -> tuple[np.ndarray | None, Errors]:
        inputs: list = []
        for job in jobs:
            if type(job.payload) is not list:
                break
            inputs += job.payload
        else:
            try:
                return self._schema.from_json(inputs, latent), {}
            except InputError:
                pass  # find out whose it is, and number the rows as they do
        return _gather_each(jobs, lambda inputs: self._schema.from_json(inputs, latent=latent))

    def _gather_noise(self, jobs: list[Job]) -> tuple[np.ndarray | None, Errors]:
        first = jobs[0].payload
        if len(jobs) > 1 and all(_can_share_noise(first, job.payload) for job in jobs):
            try:
                return self._model.noise(sum([job.size for job in jobs]), None, first.temperature, None), {}
            except InputError:
                pass
        return _gather_each(jobs, self.noise)

    def noise(self, request: SampleRequest) -> np.ndarray:
        return self._model.noise(request.n, request.seed, request.temperature, request.context)


def _can_share_noise(first: Any, other: Any) -> bool:
    return (
        type(other) is SampleRequest
        and other.seed is None
        and other.context is None
        and other.temperature == first.temperature
    )


def _gather_each(jobs: list[Job], convert: Callable[[Any], np.ndarray]) -> tuple[np.ndarray | None, Errors]:
    arrays = []
    errors: Errors = {}
    for job in jobs:
        try:
            is_ready = isinstance(job.payload, (np.ndarray, LazyRows))
            arrays.append(np.asarray(job.payload) if is_ready else convert(job.payload))
        except InputError as error:
            errors[job] = InputError(str(error))  # without the traceback, which would keep the batch alive
    if not arrays:
        return None, errors
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays), errors
