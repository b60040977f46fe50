"""A graph judges without torch only if it gives the outputs that torch gave."""

import re
import subprocess
import sys

import numpy as np
import pytest

from flowgauge.models import store
from flowgauge.models.engines.engine import agree
from flowgauge.models.engines.native import engine
from flowgauge.models.judge import LONG_JOB_ROWS
from flowgauge.models.model import Model
from flowgauge.models.quick_start import GraphJudge, load_judge
from tests.tables import mixed_rows, numeric_rows


@pytest.fixture
def data(tmp_path):
    rows = mixed_rows(100, seed=1)
    rows.loc[:4, "service"] = "unheard of"
    rows.assign(anomaly=(rows.index < 5) * 1).to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("name", ["numeric_model", "mixed_model", "fleet_model"])
def test_the_graph_judges_and_explains_as_the_whole_model_does(name, request):
    folder = request.getfixturevalue(name)
    quick, whole = load_judge(folder, "cpu"), Model.load(folder, device="cpu")
    rows = whole.schema.example(3000)
    assert type(quick) is GraphJudge and quick.label == whole.label
    np.testing.assert_array_equal(quick.judge(rows, 0.05), whole.judge(rows, 0.05))
    assert quick.explain(rows[:3]) == whole.explain(rows[:3])


@pytest.mark.parametrize(
    "arguments", ["score --explain", "drift", "evaluate --label anomaly", "compare --label anomaly MODEL"]
)
def test_commands_that_only_judge_rows_do_not_import_torch(mixed_model, data, arguments):
    words = [mixed_model if word == "MODEL" else word for word in arguments.split()]
    command = [sys.executable, "-X", "importtime", "-m", "flowgauge", *words, mixed_model, data]
    result = subprocess.run([*command, "--device", "cpu"], capture_output=True, text=True, check=True)
    imported = re.findall(r"\| +(\S+)$", result.stderr, re.MULTILINE)
    assert "onnxruntime" in imported and "torch" not in imported


@pytest.fixture
def built(monkeypatch):
    """The graphs that have been compiled."""
    native, graphs = engine.NativeEngine, []
    monkeypatch.setattr(
        engine, "NativeEngine", lambda graph, **how: graphs.append(graph) or native(graph, **how)
    )
    return graphs


@pytest.mark.parametrize("load", [load_judge, lambda folder, device: Model.load(folder, device=device)])
def test_a_job_gets_compiled_code_once_it_has_proved_long(numeric_model, built, load):
    judge, rows = load(numeric_model, "cpu"), numeric_rows(LONG_JOB_ROWS // 2, seed=1)
    judge.start_job()
    judge.evaluate(rows[:1])
    first = judge.evaluate(rows)
    assert not built
    assert agree(list(judge.evaluate(rows)), list(first)) and len(built) == 1


@pytest.mark.parametrize(("count", "compiles"), [(3, False), (90, True)])
def test_many_reasons_get_compiled_code_and_stay_the_same(mixed_model, count, compiles, built):
    quick = load_judge(mixed_model, "cpu")
    rows = quick.schema.from_python(mixed_rows(count, seed=1).assign(service="unheard of"))
    found, wanted = (judge.explain(rows, 1) for judge in (quick, Model.load(mixed_model, device="cpu")))
    assert [reason["column"] for (reason,) in found] == [reason["column"] for (reason,) in wanted]
    assert len(built) == compiles


@pytest.mark.parametrize("fault", ["no outputs", "other outputs", "broken graph"])
def test_the_whole_model_takes_over_from_a_graph_that_cannot_be_trusted(numeric_model, tmp_path, fault):
    manifest, files = store.read(numeric_model)
    if fault == "no outputs":
        del manifest["example_outputs"]
    elif fault == "other outputs":
        manifest["example_outputs"][1][0] += 0.1
    else:
        files["evaluate.onnx"] = b"not a graph"
    store.add_version(tmp_path / "m", manifest, files)
    judge, rows = load_judge(tmp_path / "m", "cpu"), numeric_rows(5, seed=1)
    assert type(judge) is Model
    np.testing.assert_allclose(judge.evaluate(rows), Model.load(numeric_model).evaluate(rows), rtol=1e-4)
