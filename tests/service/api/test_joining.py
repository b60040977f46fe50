"""Ids come back with their rows, and bad rows can get errors of their own."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from flowgauge.models.errors import InputError
from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY, write_arrow
from flowgauge.service.api.row_errors import MAX_ERRORS, find_row_errors

ROW, FAR, OUTPUTS = [0.1, 0.1, 0.3, 0.4], [77.0, -77.0, 0.0, 0.0], ("log_prob", "score", "p_value", "is_ood")


def upload(server, body, kind, accept="*/*", **options):
    headers = {"content-type": kind, "accept": accept}
    return server.client.post("/log_prob", content=body, headers=headers, params=options)


@pytest.mark.parametrize("path", ["/log_prob", "/explain"])
def test_ids_are_repeated_exactly_and_only_if_given(server, path):
    ids = ["007", 2**64 - 1, -5, None, "é\n", "007"]
    assert server.post(path, model="numeric", inputs=[ROW] * 6, ids=ids)["ids"] == ids
    assert server.post(path, model="numeric", inputs=[], ids=[])["ids"] == []
    assert not {"ids", "errors"} & set(server.post(path, model="numeric", inputs=[ROW]))


@pytest.mark.parametrize("ids", [[], [1, 2], [1.5], [2**64], [True], [[1]], ["x" * 257], "a"])
def test_wrong_ids_are_refused(server, ids):
    response = server.client.post("/log_prob", json={"model": "numeric", "inputs": [ROW], "ids": ids})
    assert response.status_code == 400 and "ids" in response.json()["error"]


@pytest.mark.parametrize("count", [1, 3000])
def test_the_flagged_log_has_each_rows_own_id_past_bad_rows(server, count):
    inputs = [["bad"]] + [ROW] * count + [FAR, [], ROW]
    ids = [f"log-{count}-{index}" for index in range(len(inputs))]
    before = server.metric("flowgauge_refused_rows_total")
    server.post("/log_prob", model="numeric", inputs=inputs, ids=ids, row_errors=True)
    lines = [
        json.loads(line) for path in server.flagged_folder.iterdir() for line in path.read_text().splitlines()
    ]
    assert [(line["id"], line["row"]) for line in lines if line.get("id") in ids] == [(ids[-3], FAR)]
    assert server.metric("flowgauge_refused_rows_total") == before + 2


def test_good_rows_get_the_answers_that_they_would_get_alone(server, records):
    inputs = [records[0], records[1] | {"seconds": "slow"}, records[2], {"bytes": 1}, 7, records[3]]
    reply = server.post("/log_prob", model="mixed", inputs=inputs, row_errors=True, false_alarm_rate=0.5)
    alone = server.post(
        "/log_prob", model="mixed", inputs=[records[i] for i in (0, 2, 3)], false_alarm_rate=0.5
    )
    for name in OUTPUTS:
        assert [reply[name][index] for index in (1, 3, 4)] == [None] * 3
        assert_allclose([reply[name][index] for index in (0, 2, 5)], alone[name], atol=1e-3)
    assert [bool(error) for error in reply["errors"]] == [False, True, False, True, True, False]
    assert reply["errors"][1].startswith("row 2 (inputs[1]), column 'seconds'")


def test_reasons_keep_their_places_among_bad_rows(server):
    fields = {"model": "numeric", "row_errors": True, "most_unusual": 1}
    reply = server.post("/explain", inputs=[[1], ROW, [2], FAR], **fields)
    assert reply["most_unusual"] == [{"index": 3, "row": FAR}]
    assert reply["reasons"][:3] == [None, [], None] and reply["reasons"][3]
    assert server.post("/explain", inputs=[[1]], **fields)["reasons"] == [None]


@given(st.dictionaries(st.integers(0, 599), st.sampled_from(["bytes", "load", "secure"]), max_size=8))
def test_each_bad_row_gets_the_message_that_would_have_refused_it(mixed, records, faults):
    good = records * 3
    inputs = [row | {faults[index]: "much"} if index in faults else row for index, row in enumerate(good)]
    errors = find_row_errors(mixed.schema, inputs)
    assert set(errors) == set(faults)
    for index, message in errors.items():
        with pytest.raises(InputError) as refusal:
            mixed.schema.from_json([*good[:index], inputs[index]])
        assert str(refusal.value) == message


def test_a_csv_body_takes_ids_from_a_column_and_names_its_bad_rows(server, mixed_table):
    table = mixed_table[:600].astype({"seconds": object}).assign(order=[f"{i:04}" for i in range(600)])
    clean = upload(server, table.to_csv(index=False), "text/csv", model="mixed").json()
    table.loc[400, "seconds"] = "slow"
    options = {"model": "mixed", "id_column": "order", "row_errors": "true"}
    reply = upload(server, table.to_csv(index=False), "text/csv", **options).json()
    assert reply["ids"] == table["order"].tolist()
    assert reply["errors"][400].startswith("row 401, column 'seconds'") and reply["errors"].count(None) == 599
    assert_allclose(reply["score"][401:], clean["score"][401:], atol=1e-3)
    lacking = upload(server, table.drop(columns="fee").to_csv(index=False), "text/csv", **options)
    assert lacking.status_code == 400 and "'fee' is absent" in lacking.json()["error"]


@pytest.mark.parametrize("ids", [[5, 6], ["a", None], pd.Categorical(["b", "b"]), np.array([1, 2**63], "u8")])
@pytest.mark.parametrize("first", [0.1, np.inf])
def test_an_arrow_reply_has_ids_and_errors_as_columns(server, ids, first):
    columns = {"key": ids, **{name: [first, np.inf] for name in "abcd"}}
    response = upload(
        server, write_arrow(columns), ARROW, model="numeric", id_column="key", row_errors="true"
    )
    reply = pa.ipc.open_stream(response.content).read_all()
    assert reply["ids"].to_pylist() == list(ids)
    assert reply["is_ood"].type == pa.bool_() and reply["score"].null_count == 1 + (first == np.inf)
    assert "infinity" in reply["errors"][1].as_py()


def test_a_npy_request_gets_its_errors_as_json(server):
    body = io.BytesIO()
    np.save(body, np.array([ROW, [np.inf] * 4]))
    options = {"model": "numeric", "row_errors": "true"}
    assert upload(server, body.getvalue(), NPY, **options).status_code == 406
    assert upload(server, body.getvalue(), NPY, "application/json", **options).json()["is_ood"] == [
        False,
        None,
    ]
    assert upload(server, body.getvalue(), NPY, model="numeric", id_column="0").status_code == 400


def test_too_many_bad_rows_refuse_the_request(server):
    fields = {"model": "numeric", "inputs": [[1]] * (MAX_ERRORS + 1), "row_errors": True}
    response = server.client.post("/log_prob", json=fields)
    assert response.status_code == 400 and "over 1000 rows are wrong" in response.json()["error"]
