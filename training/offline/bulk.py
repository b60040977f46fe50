"""Score a folder of Parquet files on Ray Data, a file at a time on each worker."""

import logging
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import pyarrow as pa

from flowgauge.models.engines.cpu import Compiling
from flowgauge.models.errors import FlowgaugeError, InputError, ModelError, one_line
from flowgauge.models.judge import LARGE_BATCH_ROWS
from flowgauge.models.model import Model
from flowgauge.models.store import Identity
from flowgauge.training.files import NoRowsError, write_csv
from flowgauge.training.files.typed_formats import parquet_files
from flowgauge.training.offline.score import score_file


def score_with_ray(
    model_folder: Path,
    data_folder: Path,
    out: Path,
    rate: float | None = None,
    explain: bool = False,
    keep: Sequence[str] = (),
) -> int:
    """Write the scores of every file, in the order of their paths, and return the number of rows.

    Runs on the cluster that this process has joined or that RAY_ADDRESS names, else on a local one.
    """
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray; in the checkout, run: pip install '.[ray]'")
    if not data_folder.is_dir():
        raise InputError(f"--ray scores a folder of Parquet files, but {data_folder} is not a folder")
    files = parquet_files(data_folder.resolve())
    if out.resolve() in files:
        raise InputError(f"--out would overwrite the data in {out}")
    # Faults in the model or the rate show here, before a cluster starts.
    model = Model.load(model_folder, device="cpu")
    if model.schema.history_rows:
        raise InputError("--ray would cut a time series at the end of each file; score it without --ray")
    if rate is not None:
        model.calibration.check_rate(rate)
    # The identity is pinned, as training may add or replace a version while the workers start.
    job = {"folder": model_folder.resolve(), "identity": model.identity}
    options = {"rate": rate, "explain": explain, "keep": keep}
    with redirect_stdout(sys.stderr), ray_cluster():  # Ray prints notices, and the scores may go to stdout
        return write_csv(out, _scores(files, job | options))


@contextmanager
def ray_cluster() -> Iterator[None]:
    """Connect to Ray for the length of the block. A local cluster stays on loopback and calls nobody."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
        import ray

        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            if address == "local":
                # Ray's workers would run at niceness 15, and so crawl beside any other busy process.
                stack.enter_context(patch.dict(os.environ, RAY_worker_niceness="0"))
                # Despite its name, this switch is what keeps Ray on loopback, on any system.
                stack.enter_context(patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
                stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
                # With the dashboard and usage statistics off, this process would still start and query
                # the clouds' metadata addresses. Ray has no setting for that.
                stack.enter_context(patch("ray._private.node.Node.start_api_server"))
            stack.callback(ray.shutdown)
            try:
                ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
            except ConnectionError as error:
                raise FlowgaugeError(f"no Ray cluster answers at {address}") from error
        yield


@lru_cache(maxsize=1)
def _worker_model(folder: Path, identity: Identity) -> Model:
    model = Model.load(folder, identity.version, device="cpu", threads=1)
    if model.identity != identity:
        raise ModelError(f"{folder} was replaced while its files were being scored")
    model.compile_for_cpu(Compiling(LARGE_BATCH_ROWS))
    return model


def _score_on_worker(files: pa.Table, folder: Path, identity: Identity, **options: Any) -> Iterator[pa.Table]:
    for path in files["path"].to_pylist():
        try:
            yield from map(_packed, score_file(_worker_model(folder, identity), Path(path), **options))
        except NoRowsError:
            pass  # partitioned writers leave empty parts
        except FlowgaugeError as error:
            yield _packed(error if path in str(error) else InputError(f"{path}: {error}"))


def _packed(result: pd.DataFrame | FlowgaugeError) -> pa.Table:
    """Batches travel pickled, so that Ray changes no types and a fault keeps its place in line."""
    return pa.table({"result": [pickle.dumps(result)]})


def _scores(files: list[Path], job: dict[str, Any]) -> Iterator[pd.DataFrame]:
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    paths = ray.data.from_arrow([pa.table({"path": [str(path)]}) for path in files])
    paths.context.execution_options.preserve_order = True
    paths.context.enable_progress_bars = False
    results = paths.map_batches(partial(_score_on_worker, **job), batch_size=None, batch_format="pyarrow")
    has_rows = False
    try:
        for row in results.iter_rows():
            result = pickle.loads(row["result"])
            if isinstance(result, FlowgaugeError):
                raise result
            has_rows = True
            yield result
    except ray.exceptions.RayError as error:
        raise FlowgaugeError(f"Ray could not finish: {one_line(error, last=True)}") from error
    if not has_rows:
        raise InputError("none of the Parquet files has a data row")
