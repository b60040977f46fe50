"""A time series over HTTP: the caller sends the history."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import flowgauge
from flowgauge.models.schema import ARROW
from flowgauge.service.api.bodies.binary_bodies import write_arrow
from tests.series import fleet, records
from tests.serving import serve

TABLE = fleet(400, {"a": 0, "b": 30}, seed=30)
ROWS = records(TABLE)
CLOSE = {"atol": 1e-3, "rtol": 1e-4}


@pytest.fixture(scope="module")
def server(fleet_model, numeric_model, tmp_path_factory):
    flagged = tmp_path_factory.mktemp("flagged")
    with serve(fleet_model, numeric_model, flagged_log=flagged, max_batch_rows=256) as running:
        running.flagged = flagged
        yield running


@pytest.fixture(scope="module")
def wanted(fleet_model):
    return -flowgauge.load(fleet_model).score_samples(TABLE)


def test_a_stream_in_pieces_equals_the_whole_whoever_shares_the_batch(server, wanted):
    about = next(model for model in server.client.get("/models").json()["models"] if model["name"] == "fleet")
    kept = 2 * about["history_rows"]  # of two machines
    assert about["engines"] == {"evaluate": "llvm", "sample": "onnxruntime"}

    def piece(start, end):
        history = ROWS[max(0, start - kept) : start]
        return server.post("/log_prob", model="fleet", inputs=ROWS[start:end], history=history)["score"]

    cuts = [*range(40), 100, *range(400, 440), 800]
    before = server.metric("flowgauge_rows_total", model="fleet")
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(np.concatenate(list(pool.map(piece, cuts, cuts[1:]))), wanted, **CLOSE)
    assert server.metric("flowgauge_rows_total", model="fleet") - before == len(ROWS)


def test_lists_csv_arrow_and_v2_give_the_same_scores(server, wanted):
    lists = [list(row.values()) for row in ROWS]
    found = [server.post("/log_prob", model="fleet", inputs=lists, history_rows=700)["score"]]
    for kind, body in (("text/csv", TABLE.to_csv(index=False)), (ARROW, write_arrow(dict(TABLE.items())))):
        headers = {"content-type": kind, "accept": "application/json"}
        reply = server.client.post("/log_prob?model=fleet&history_rows=700", content=body, headers=headers)
        found.append(reply.json()["score"])
    tensors = [
        {
            "name": name,
            "shape": [800],
            "datatype": "BYTES" if isinstance(cells[0], str) else "FP64",
            "data": cells,
        }
        for name, cells in pa.Table.from_pylist(ROWS).to_pydict().items()
    ]
    reply = server.post("/v2/models/fleet/infer", inputs=tensors, parameters={"history_rows": 700})
    found.append(next(output["data"] for output in reply["outputs"] if output["name"] == "score"))
    np.testing.assert_allclose(found, [wanted[700:]] * 4, **CLOSE)
    assert "time" in [tensor["name"] for tensor in server.client.get("/v2/models/fleet").json()["inputs"]]


def test_a_flagged_row_is_explained_and_logged_without_its_history(server):
    row = ROWS[300] | {"flow": 95.0}
    reply = server.post("/explain", model="fleet", inputs=[row], history=ROWS[:300], top=1)
    assert [(r["column"], r["value"], r["change"]) for r in reply["reasons"][0]] == [("flow", 95, "jump up")]
    assert server.post("/log_prob", model="fleet", inputs=[row], history=ROWS[:300])["is_ood"] == [True]
    assert json.loads(next(server.flagged.iterdir()).read_text().splitlines()[-1])["row"] == row


def test_samples_continue_the_history_and_can_be_sent_back(server):
    history = ROWS[1::2]
    reply = server.post("/sample", model="fleet", n=5, seed=1, history=history)
    assert reply == server.post("/sample", model="fleet", n=5, seed=1, history=history[-128:])
    assert (reply["samples"][0]["time"], reply["samples"][0]["machine"]) == ("2025-03-01T06:40:00", "b")
    scored = server.post("/log_prob", model="fleet", inputs=reply["samples"], history=history)
    np.testing.assert_allclose(scored["log_prob"], reply["log_prob"], **CLOSE)


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        ("/log_prob", {"model": "numeric", "inputs": [[0] * 4], "history": [[0] * 4]}, "takes no history"),
        ("/sample", {"model": "numeric", "history": [[0] * 4]}, "takes no history"),
        ("/log_prob", {"inputs": ROWS[:1], "history": [ROWS[0], 7]}, "row 2 (history[1])"),
        (
            "/log_prob",
            {"inputs": [ROWS[0] | {"time": "soon"}], "history": ROWS[:3]},
            "(inputs[0]), column 'time'",
        ),
        ("/log_prob", {"inputs": [ROWS[0] | {"time": None}]}, "column 'time'"),
        ("/log_prob", {"inputs": [ROWS[0] | {"machine": [1]}]}, "column 'machine'"),
        ("/log_prob", {"inputs": ROWS[:1], "history_rows": 2}, "only 1 rows"),
        ("/sample", {"n": 10**5}, "limit"),
        ("/encode", {"inputs": ROWS[:1]}, "cannot encode"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, path, fields, message):
    reply = server.client.post(path, json={"model": "fleet"} | fields)
    assert 400 <= reply.status_code < 500 and message in reply.json()["error"]
