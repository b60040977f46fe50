"""Models on compiled code: when they get it, and that their answers stay the same."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import flowgauge
from flowgauge.models.calibration import ROUNDING
from flowgauge.models.engines import cpu
from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.engines.engine import agree
from flowgauge.models.engines.native import engine as native
from flowgauge.models.judge import LARGE_BATCH_ROWS
from flowgauge.models.model import Model
from tests.series import fleet
from tests.tables import mixed_rows, numeric_rows

FORMATS = Path(__file__).parents[2] / "formats"


def compiled(folder):
    model = Model.load(folder, device="cpu")
    model.compile_for_cpu()
    assert model.engine("evaluate").name == "llvm"
    return model


def by_torch(model, rows):
    return torch_engine(model.module, "evaluate", model.device, 256).run(rows)


@pytest.mark.parametrize("name", ["1", "3-series", "4", "5"])
def test_a_released_format_compiles(name):
    model = compiled(FORMATS / name)
    rows = model.schema.example(50)
    assert agree(list(model.evaluate(rows)), by_torch(model, rows))


def test_wild_rows_get_torchs_answers_whoever_shares_their_batch_or_the_engine(mixed_model):
    model, random = compiled(mixed_model), np.random.default_rng(0)
    table = mixed_rows(600, seed=1)
    for column in ("seconds", "load", "fee"):
        table.loc[random.integers(600, size=60), column] = random.choice(
            [np.nan, 0, 1e-300, -1e30, 1e300], 60
        )
    table.loc[::50, "service"] = "gopher"
    rows = model.schema.from_python(table)
    whole = model.evaluate(rows)
    assert agree(list(whole), by_torch(model, rows)) and np.isfinite(whole).all()

    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(model.evaluate, np.split(rows, np.arange(1, 30).cumsum()))
    np.testing.assert_array_equal(np.hstack(list(parts)), whole)


@pytest.fixture
def sizes(monkeypatch):
    """Of the batches that compiled code has run."""
    sizes, run = [], native.NativeEngine.__call__
    monkeypatch.setattr(
        native.NativeEngine, "__call__", lambda self, rows: sizes.append(len(rows)) or run(self, rows)
    )
    return sizes


def test_python_compiles_for_a_large_batch_or_when_asked(numeric_model, sizes):
    detector, rows = flowgauge.load(numeric_model, device="cpu"), numeric_rows(LARGE_BATCH_ROWS, seed=1)
    detector = pickle.loads(pickle.dumps(detector))
    plain = detector.p_value(rows[1:])
    assert not sizes
    np.testing.assert_allclose(detector.p_value(rows)[1:], plain, atol=0.005)
    assert sum(sizes) >= LARGE_BATCH_ROWS
    detector.compile().p_value(rows[:5])
    assert sizes[-1] == 5


def test_python_compiles_once_for_lone_rows_however_many_threads_bring_them(mixed_model, sizes, monkeypatch):
    compilations, compile_source = [], native._compile
    monkeypatch.setattr(native, "_compile", lambda source: compilations.append(1) or compile_source(source))
    detector, table = flowgauge.load(mixed_model, device="cpu"), mixed_rows(40, seed=1)
    table.loc[::5, "seconds"], table.loc[::7, "load"], table.loc[::9, "service"] = np.nan, 1e300, "gopher"
    together = detector.score_samples(table)
    assert not compilations

    lone_rows = [table[at : at + 1] for at in range(len(table))]
    with ThreadPoolExecutor(4) as pool:
        alone = np.concatenate(list(pool.map(detector.score_samples, lone_rows)))
    assert len(compilations) == 1 and sizes[-len(table) :] == [1] * len(table)
    np.testing.assert_allclose(alone, together, rtol=ROUNDING, atol=ROUNDING)
    assert detector.score_samples(lone_rows[0]) == alone[0]


def test_a_lone_row_of_a_model_too_large_for_blocks_still_gets_compiled_code(numeric_model, monkeypatch):
    monkeypatch.setattr(native, "TERMS_PER_ROW", 1)
    model, rows = compiled(numeric_model), numeric_rows(2)
    assert [model.engine("evaluate").for_job(count).name for count in (1, 2)] == ["llvm", "onnxruntime"]
    assert agree(list(model.evaluate(rows[:1])), by_torch(model, rows[:1]))


def test_a_long_series_is_compiled_though_its_windows_come_in_small_batches(fleet_model, sizes):
    detector, table = flowgauge.load(fleet_model, device="cpu"), fleet(LARGE_BATCH_ROWS, {"a": 0, "b": 30})
    scores = detector.judge(table)["score"]
    assert sum(sizes) >= len(table)
    np.testing.assert_allclose(scores[:500], detector.judge(table[:500])["score"], rtol=1e-4, atol=1e-4)


def test_onnx_runtime_stays_where_it_is_much_the_quicker(numeric_model, monkeypatch):
    monkeypatch.setattr(cpu, "seconds", lambda run, *_: 2 if type(run) is native.NativeEngine else 1)
    model = Model.load(numeric_model, device="cpu")
    model.compile_for_cpu()
    assert model.engine("evaluate").name == "onnxruntime"


def test_onnx_runtime_answers_where_machine_code_may_not_run(numeric_model, monkeypatch):
    def refuse():
        raise PermissionError("cannot allocate executable memory")

    monkeypatch.setattr(native.llvm, "check_jit_execution", refuse)
    model, rows = Model.load(numeric_model, device="cpu"), numeric_rows(9)
    model.compile_for_cpu()
    assert agree(list(model.evaluate(rows)), by_torch(model, rows))
    assert model.engine("evaluate").name == "onnxruntime"
