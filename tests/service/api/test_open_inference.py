"""The Open Inference Protocol, through Triton's own client."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

triton = pytest.importorskip("tritonclient.http")
from tritonclient.utils import InferenceServerException, np_to_triton_dtype  # noqa: E402

KEY = {"Authorization": "Bearer first-key"}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def connect(server):
    return triton.InferenceServerClient(f"127.0.0.1:{server.port}")


def infer(server, model, tensors, binary=True, outputs=(), **options):
    inputs = []
    for name, array in tensors.items():
        tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        inputs.append(tensor.set_data_from_numpy(array, binary_data=binary))
    wanted = [triton.InferRequestedOutput(name, binary_data=binary) for name in outputs]
    with connect(server) as client:
        return client.infer(model, inputs, outputs=wanted, headers=dict(KEY), **options)  # it edits them


def test_health_and_metadata(server, mixed):
    with connect(server) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("numeric", "1", headers=KEY)
        assert not client.is_model_ready("numeric", "2", headers=KEY)
        assert client.get_server_metadata(headers=KEY)["extensions"] == ["binary_tensor_data"]
        inputs = client.get_model_metadata("numeric", headers=KEY)["inputs"]
        assert inputs == [{"name": "inputs", "datatype": "FP64", "shape": [-1, 4]}]
        inputs = client.get_model_metadata("mixed", headers=KEY)["inputs"]
        assert [tensor["name"] for tensor in inputs] == mixed.schema.names
        assert {tensor["datatype"] for tensor in inputs} == {"FP64", "BYTES"}


@pytest.mark.parametrize("binary", [True, False])
def test_concurrent_callers_get_their_own_rows(server, numeric, rows, binary):
    batches = [
        rows[index * 10 :][:count].astype(np.float32) for index, count in enumerate([1, 2, 5, 64, 900] * 4)
    ]

    def score(batch):
        return infer(server, "numeric", {"inputs": batch}, binary, ["score", "is_ood"], request_id="mine")

    before = server.metric("flowgauge_rows_total")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(score, batches))
    for batch, result in zip(batches, results, strict=True):
        assert_allclose(result.as_numpy("score"), numeric.evaluate(batch.astype(float))[1], **CLOSE)
        assert result.as_numpy("is_ood").dtype == bool
        assert result.get_response()["id"] == "mine"
    assert server.metric("flowgauge_rows_total") - before == sum(map(len, batches))


@pytest.mark.parametrize("binary", [True, False])
def test_text_columns_are_sampled_and_scored_as_a_tensor_each(server, mixed, binary):
    names = mixed.schema.names
    drawn = infer(server, "mixed", {"sample_count": np.array([40]), "seed": np.array([7])}, binary, names)
    samples = server.post("/sample", model="mixed", n=40, seed=7)["samples"]
    columns = {name: drawn.as_numpy(name) for name in names}
    columns = {name: c if c.dtype == object else c.astype(float) for name, c in columns.items()}
    scores = infer(server, "mixed", columns, binary).as_numpy("score")
    assert_allclose(scores, server.post("/log_prob", model="mixed", inputs=samples)["score"], **CLOSE)


def test_numeric_samples_come_as_one_matrix(server, numeric):
    drawn = infer(server, "numeric", {"sample_count": np.array([6]), "seed": np.array([2])})
    assert_allclose(drawn.as_numpy("samples"), numeric.sample(numeric.noise(6, 2))[0], **CLOSE)


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"inputs": np.zeros((2, 3))}, "has 3 columns"),
        ({"inputs": np.zeros((20_001, 4))}, "limit of 20000"),
        ({"sample_count": np.array([10**9])}, "limit of 20000"),
        ({"a": np.zeros(2), "b": np.zeros(3)}, "one n for all"),
    ],
)
def test_mistakes_are_named(server, tensors, words):
    with pytest.raises(InferenceServerException, match=words):
        infer(server, "numeric", tensors)


@pytest.mark.parametrize(
    "tensor",
    [
        {"data": [1, 2, 3]},
        {"data": [1, 2, 3, "4"]},
        {"data": [[1, 2, 3], [4]]},
        {"data": [1, 2, 3, 300], "datatype": "INT8"},
        {"data": [1, 2, 3, 4], "datatype": "BF16"},
        {"parameters": {"binary_data_size": 32}},
        {"parameters": {"binary_data_size": 0}, "datatype": "BYTES"},
        {},
    ],
)
def test_a_tensor_must_hold_what_it_declares(server, tensor):
    tensor = {"name": "inputs", "shape": [1, 4], "datatype": "FP64"} | tensor
    response = server.client.post("/v2/models/numeric/infer", json={"inputs": [tensor]})
    assert response.status_code == 400
    assert "'inputs'" in response.json()["error"]


@pytest.mark.parametrize("name", ["input-0", "INPUT__0", "features"])
def test_a_lone_matrix_is_the_rows_whatever_its_name(server, numeric, rows, name):
    scores = infer(server, "numeric", {name: rows[:2]}, binary=False).as_numpy("score")
    assert_allclose(scores, numeric.evaluate(rows[:2])[1], **CLOSE)
