"""What a real server answers, against the same model offline."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import bentoml
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY, write_arrow

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def as_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("count", [1, 7, 300, 20_000])
def test_scores_match_the_offline_model(server, numeric, rows, count):
    reply = server.post("/log_prob", model="numeric", inputs=rows[:count].tolist())
    log_prob, score = numeric.evaluate(rows[:count])
    assert_allclose(reply["log_prob"], log_prob, **CLOSE)
    assert_allclose(reply["score"], score, **CLOSE)
    assert reply["p_value"] == numeric.calibration.p_values(np.array(reply["score"])).tolist()
    assert reply["is_ood"] == [p <= numeric.calibration.false_alarm_rate for p in reply["p_value"]]
    assert reply["model"] == "numeric:1"


def test_named_rows_match_in_any_order(server, mixed, mixed_table, records):
    wanted = mixed.evaluate(mixed.schema.from_frame(mixed_table[:200]))[1]
    backwards = [dict(reversed(record.items())) for record in records]
    for inputs in (records, backwards, [list(record.values()) for record in records]):
        assert_allclose(server.post("/log_prob", model="mixed:1", inputs=inputs)["score"], wanted, **CLOSE)


def test_a_row_scores_the_same_in_any_company(server, rows):
    row = rows[0].tolist()
    alone = server.post("/log_prob", model="numeric", inputs=[row])["score"][0]
    among_copies = server.post("/log_prob", model="numeric", inputs=[row] * 500)["score"]
    among_others = server.post("/log_prob", model="numeric", inputs=[[1e30] * 4, row, [None] * 4])["score"]
    assert_allclose([*among_copies, among_others[1]], alone, **CLOSE)


@pytest.mark.parametrize("cell", ["1e30", "-1e300", "null", "NaN"])
def test_huge_and_missing_values_are_flagged_with_finite_outputs(server, cell):
    body = f'{{"model": "numeric", "inputs": [[0, 0, {cell}, 0]]}}'
    reply = server.client.post("/log_prob", content=body).json()
    assert reply["is_ood"] == [True]
    assert np.isfinite([reply["log_prob"], reply["score"], reply["p_value"]]).all()


def test_no_rows_get_no_verdicts(server):
    assert server.post("/log_prob", model="numeric", inputs=[])["is_ood"] == []


def test_a_request_may_set_its_own_rate(server, rows):
    for path in ("/log_prob", "/explain"):
        reply = server.post(path, model="numeric", inputs=rows[:20].tolist(), false_alarm_rate=0.5)
        assert reply["is_ood"] == [p <= 0.5 for p in reply["p_value"]]


def test_seeded_samples_repeat_under_concurrency(server, numeric):
    def draw(seed):
        return server.post("/sample", model="numeric", n=1 + seed % 5, seed=seed if seed % 3 else None)

    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(draw, range(90)))
    for seed, reply in enumerate(replies):
        if seed % 3:
            wanted, log_prob = numeric.sample(numeric.noise(1 + seed % 5, seed))
            assert_allclose(reply["samples"], wanted, **CLOSE)
            assert_allclose(reply["log_prob"], log_prob, **CLOSE)
    assert len({reply["log_prob"][0] for reply in replies[::3]}) == 30


def test_large_samples_of_a_mixed_table_can_be_scored(server, mixed):
    reply = server.post("/sample", model="mixed", n=5000, seed=1)
    assert list(reply["samples"][0]) == mixed.schema.names
    assert len(server.post("/log_prob", model="mixed", inputs=reply["samples"])["score"]) == 5000


def test_explain_adds_reasons_to_the_scores(server, rows):
    inputs = rows[:20].tolist()
    inputs[13][2] = 1000
    reply = server.post("/explain", model="numeric", inputs=inputs, top=2)
    assert_allclose(
        reply["score"], server.post("/log_prob", model="numeric", inputs=inputs)["score"], **CLOSE
    )
    assert len(reply["reasons"]) == 20
    assert reply["reasons"][13][0]["value"] == 1000


def test_explain_shows_a_new_category_as_it_was_sent(server, mixed, records):
    column = next(column.name for column in mixed.schema.columns if column.kind == "category")
    row = records[0] | {column: "never seen"}
    for reasons in server.post("/explain", model="mixed", inputs=[row, list(row.values())] * 6)["reasons"]:
        assert (reasons[0]["column"], reasons[0]["value"]) == (column, "never seen")


@pytest.mark.parametrize("count", [3, 700])
def test_decode_undoes_encode(server, numeric, count):
    inputs = numeric.sample(numeric.noise(count, 0))[0]
    encoded = server.post("/encode", model="numeric", inputs=inputs.tolist(), layers=True)
    assert len(encoded["layers"]) > 1
    assert encoded["layers"][-1] == encoded["latent"]
    decoded = server.post("/decode", model="numeric", inputs=encoded["latent"])
    assert "layers" not in decoded
    assert_allclose(decoded["outputs"], inputs, atol=1e-2)


@pytest.mark.parametrize("count", [2, 9000])
@pytest.mark.parametrize("layout", [np.asfortranarray, lambda array: array.astype(">f4")])
def test_npy_in_and_out(server, numeric, rows, count, layout):
    array = layout(rows[:count])
    headers = {"content-type": NPY}
    response = server.client.post("/log_prob?model=numeric", content=as_npy(array), headers=headers)
    verdicts = np.load(io.BytesIO(response.content))
    assert verdicts.dtype.names == ("log_prob", "score", "p_value", "is_ood")
    assert_allclose(verdicts["score"], numeric.evaluate(array.astype(float, "C"))[1], **CLOSE)
    assert response.headers["x-flowgauge-model"] == "numeric:1"


def test_arrow_in_and_out(server, mixed, mixed_table):
    table = pa.Table.from_pandas(mixed_table[::-1].iloc[[5, 1, 9]], preserve_index=True)
    body, path = write_arrow(table), "/log_prob?model=mixed&false_alarm_rate=0.5"
    response = server.client.post(path, content=body, headers={"content-type": ARROW})
    verdicts = pa.ipc.open_stream(response.content).read_pandas()
    wanted = mixed.evaluate(mixed.schema.from_frame(mixed_table[::-1].iloc[[5, 1, 9]]))[1]
    assert_allclose(verdicts["score"], wanted, **CLOSE)
    as_json = server.client.post(
        path, content=body, headers={"content-type": ARROW, "accept": "application/json"}
    )
    assert as_json.json()["is_ood"] == list(verdicts["p_value"] <= 0.5)


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.int64()])
@pytest.mark.parametrize("count", [0, 3])
def test_arrow_numbers_match_by_name_and_null_is_a_gap(server, numeric, kind, count):
    rows = np.array([[1, 0, -1, 2], [0, np.nan, 1, 1], [2, 1, 0, -1]])[:count]
    table = pa.table({name: pa.array(rows[:, int(name)], kind, from_pandas=True) for name in "2031"})
    headers = {"content-type": ARROW, "accept": "application/json"}
    response = server.client.post("/log_prob?model=numeric", content=write_arrow(table), headers=headers)
    assert_allclose(response.json()["score"], numeric.evaluate(rows)[1], **CLOSE)


def test_samples_in_binary_formats(server, mixed):
    def draw(model, accept):
        return server.client.post(
            "/sample", json={"model": model, "n": 9, "seed": 3}, headers={"accept": accept}
        )

    assert_allclose(
        np.load(io.BytesIO(draw("numeric", NPY).content))["samples"], draw("numeric", "*/*").json()["samples"]
    )
    frame = pa.ipc.open_stream(draw("mixed", ARROW).content).read_pandas()
    assert list(frame) == [*mixed.schema.names, "log_prob"]
    assert_allclose(frame["log_prob"], draw("mixed", "*/*").json()["log_prob"])
    assert draw("mixed", NPY).status_code == 406


def test_bentomls_client_works(server, numeric, rows):
    with bentoml.SyncHTTPClient(server.url, token="second-key") as client:
        reply = client.log_prob(inputs=rows[:3].tolist(), model="numeric")
        assert_allclose(reply["log_prob"], numeric.evaluate(rows[:3])[0], **CLOSE)
        assert len(client.sample(n=2, seed=1, model="mixed")["samples"]) == 2


def test_models_and_pages(server):
    assert [model["model"] for model in server.client.get("/models").json()["models"]] == [
        "numeric:1",
        "mixed:1",
    ]
    assert "swagger" in server.client.get("/").text
    assert "/log_prob" in server.client.get("/docs.json").json()["paths"]
    explorer = server.client.get("/explorer")
    assert explorer.headers["content-type"].startswith("text/html")
    assert "default-src 'none'" in explorer.headers["content-security-policy"]
    assert server.client.get("/explorer/%2e%2e/settings.py").status_code == 404


def test_flagged_rows_are_logged_for_review_and_nowhere_else(server):
    inputs = [[0, 0, 0, 987654.25]]
    headers = {"x-request-id": "review-me"}
    response = server.client.post("/log_prob", json={"model": "numeric", "inputs": inputs}, headers=headers)
    server.client.post("/log_prob", json={"model": "numeric", "inputs": [[0, 0, 0, "987654 litres"]]})
    assert response.headers["x-request-id"] == "review-me"
    flagged = pd.concat(pd.read_json(path, lines=True) for path in server.flagged_folder.iterdir())
    assert flagged[flagged["request_id"] == "review-me"]["row"].tolist() == inputs
    lines = [json.loads(line) for line in server.log().splitlines()]
    assert [line["status"] for line in lines if line.get("request_id") == "review-me"] == [200]
    assert "987654.25" not in server.log()
    assert "litres" not in server.log()


def test_only_the_most_unusual_rows_of_a_large_request_are_explained(server, records):
    inputs = [*records, records[0] | {"bytes": 10**9}]
    reply = server.post("/explain", model="mixed", inputs=inputs, most_unusual=2, top=1)
    first, second = np.argsort(reply["score"])[:-3:-1]
    assert reply["most_unusual"] == [{"index": at, "row": inputs[at]} for at in (first, second)]
    assert {at for at, reasons in enumerate(reply["reasons"]) if reasons} == {len(records), second}
