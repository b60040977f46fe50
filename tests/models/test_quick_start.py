"""A graph judges without torch only if it gives the outputs that torch gave."""

import numpy as np
import pytest

from flowgauge.models import store
from flowgauge.models.engines.engine import agree
from flowgauge.models.model import Model
from flowgauge.models.quick_start import GraphJudge, load_judge
from tests.tables import numeric_rows


def test_the_graph_judges_and_explains_as_the_whole_model_does(numeric_model):
    quick, whole = load_judge(numeric_model, "cpu"), Model.load(numeric_model, device="cpu")
    rows = 2 * numeric_rows(3000, seed=1)
    assert type(quick) is GraphJudge
    np.testing.assert_array_equal(quick.judge(rows, 0.05), whole.judge(rows, 0.05))
    assert quick.explain(rows[:3]) == whole.explain(rows[:3])


def test_a_long_job_gets_compiled_code(numeric_model):
    quick, rows = load_judge(numeric_model, "cpu", compiles=True), numeric_rows(100, seed=1)
    assert quick.engine("evaluate").name == "llvm"
    assert agree(list(quick.evaluate(rows)), list(Model.load(numeric_model).evaluate(rows)))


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
