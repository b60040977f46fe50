"""Bad requests get a clear 4xx, and harm no other request."""

import io
import json
import socket

import httpx
import numpy as np
import pyarrow as pa
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY, write_arrow

ROW = [0.1, 0.2, 0.3, 0.4]


def numeric(**fields):
    return json.dumps({"model": "numeric", **fields})


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=True)
    return stream.getvalue()


def compressed(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


REFUSALS = {
    "wrong width": ("/log_prob", numeric(inputs=[ROW, ROW[:3]]), 400, "inputs[1]) has 3 columns"),
    "text in a number": ("/log_prob", numeric(inputs=[[0, 0, "1.5", 0]]), 400, "inputs[0]), column"),
    "infinity": ("/log_prob", numeric(inputs=[ROW, [0, np.inf, 0, 0]]), 400, "inputs[1]), column"),
    "overflow": ("/log_prob", numeric(inputs=[[0, 10**400, 0, 0]]), 400, "inputs[0]), column"),
    "late bad row": ("/log_prob", numeric(inputs=[ROW] * 19_000 + [[1]]), 400, "inputs[19000]"),
    "flat list": ("/log_prob", numeric(inputs=ROW), 400, "inputs[0]) is not a list"),
    "nested cell": ("/log_prob", numeric(inputs=[[0, [0], 0, 0]]), 400, "inputs[0]), column"),
    "deep cell": ("/log_prob", numeric(inputs=[[0, 0, 0, 7]]).replace("7", "[" * 1000 + "]" * 1000), 400, ""),
    "deep nesting": ("/log_prob", "[" * 100_000, 400, "not valid JSON"),
    "broken JSON": ("/log_prob", '{"inputs": [[1,', 400, "not valid JSON"),
    "broken large JSON": ("/log_prob", numeric(inputs=[ROW] * 19_000)[:-9], 400, "not valid JSON"),
    "not UTF-8": ("/log_prob", b'{"model": "\xff"}', 400, "not valid JSON"),
    "no body": ("/log_prob", "", 400, "not valid JSON"),
    "no object": ("/log_prob", "[[1, 2]]", 400, "must be a JSON object"),
    "misspelt field": ("/log_prob", numeric(input=[ROW]), 400, "'input' is unknown"),
    "option in the URL": ("/log_prob?false_alarm_rate=0.5", numeric(inputs=[ROW]), 400, "in the body"),
    "no model": ("/log_prob", json.dumps({"inputs": [ROW]}), 400, "numeric:1, mixed:1"),
    "unknown version": ("/log_prob", numeric(inputs=[ROW], model="numeric:9"), 404, "'numeric:9'"),
    "unsupported rate": ("/log_prob", numeric(inputs=[ROW], false_alarm_rate=1e-9), 400, "calibration rows"),
    "too many rows": ("/log_prob", numeric(inputs=[ROW] * 20_001), 413, "limit of 20000"),
    "too many to explain": ("/explain", numeric(inputs=[ROW] * 51), 413, "limit of 50"),
    "oversized body": ("/log_prob", " " * 4_000_001, 413, "limit of 4000000 bytes"),
    "oversized n": ("/sample", numeric(n=10**12), 413, "limit of 20000"),
    "no samples": ("/sample", numeric(n=0), 400, "'n'"),
    "n as text": ("/sample", numeric(n="5"), 400, "'n'"),
    "NaN temperature": ("/sample", numeric(temperature=np.nan), 400, "'temperature'"),
    "needless context": ("/sample", numeric(context={"a": 1}), 400, "no context"),
    "unknown path": ("/predict", "{}", 404, "no such endpoint"),
    "wrong method": ("/models", "{}", 405, "GET"),
}


@pytest.mark.parametrize(("path", "body", "status", "words"), REFUSALS.values(), ids=REFUSALS)
def test_bad_json(server, path, body, status, words):
    response = server.client.post(path, content=body)
    assert response.status_code == status
    assert words in response.json()["error"]


BINARY_REFUSALS = {
    "pickled array": (NPY, npy(np.array([[{}]], object)), 400, "must hold numbers"),
    "cut short": (NPY, npy(np.zeros((5, 4)))[:-8], 400, "does not match its shape"),
    "reshapeable": (NPY, npy(np.zeros((4, 2))), 400, "has 2 columns"),
    "one axis": (NPY, npy(np.zeros(4)), 400, "(rows, columns)"),
    "infinity": (NPY, npy(np.array([ROW, [0, np.inf, 0, 0]])), 400, "row 2, column"),
    "not npy": (NPY, b"hello", 400, "not a .npy"),
    "not Arrow": (ARROW, b"hello, Arrow", 400, "not a valid Arrow"),
    "compressed": (ARROW, compressed(pa.table({"a": np.zeros(1000)})), 400, "compressed"),
    "rows of no bytes": (ARROW, write_arrow({"a": pa.nulls(10**7)}), 413, "rows"),
    "nested": (ARROW, write_arrow({"a": [[1.0]]}), 400, "column 'a'"),
    "pickle": (b"application/vnd.bentoml+pickle", b"\x80\x04N.", 415, "Content-Type"),
}


@pytest.mark.parametrize(("kind", "body", "status", "words"), BINARY_REFUSALS.values(), ids=BINARY_REFUSALS)
def test_bad_binary(server, kind, body, status, words):
    response = server.client.post("/log_prob?model=numeric", content=body, headers={"content-type": kind})
    assert response.status_code == status
    assert words in response.json()["error"]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_damaged_binary_never_fails_the_server(server, data):
    table = {"a": [1.0, 2.0], "b": ["x", None], "c": pa.array(["u", "v"]).dictionary_encode(), "d": [1, 2]}
    kind, body = data.draw(st.sampled_from([(NPY, npy(np.zeros((2, 4)))), (ARROW, write_arrow(table))]))
    damaged = bytearray(body)
    for _ in range(3):
        damaged[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    response = server.client.post(
        "/log_prob?model=numeric", content=bytes(damaged), headers={"content-type": kind}
    )
    assert response.status_code in (200, 400, 413)


def test_a_misspelt_column_is_named(server, mixed, records):
    name = mixed.schema.names[0]
    misspelt = {key + "x" if key == name else key: value for key, value in records[0].items()}
    response = server.client.post("/log_prob", json={"model": "mixed", "inputs": [records[0], misspelt]})
    assert response.status_code == 400
    assert f"inputs[1]): column {name!r} is absent" in response.json()["error"]


def test_a_chunked_body_is_limited_too(server):
    assert server.client.post("/log_prob", content=iter([b" " * 100_000] * 41)).status_code == 413
    assert server.client.post("/log_prob", content=iter([numeric(inputs=[ROW]).encode()])).status_code == 200


@pytest.mark.parametrize(
    "authorization", [None, "Bearer wrong", "Bearer ", "Basic first-key", "Bearer first-ke"]
)
def test_the_key_guards_all_that_reveals_data(server, authorization):
    headers = {"authorization": authorization.strip()} if authorization else {}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
        for path in ("/log_prob", "/sample", "/explain", "/encode", "/decode", "/v2/models/numeric/infer"):
            assert client.post(path, content=numeric(inputs=[ROW])).status_code == 401
        for path in ("/models", "/metrics", "/v2", "/v2/models/numeric", "/v2/models/numeric/ready"):
            assert client.get(path).status_code == 401
        for path in ("/log_prob/", "//log_prob", "/static_content/../log_prob"):
            assert client.post(server.url + path, content=numeric(inputs=[ROW])).status_code in (401, 404)
        for path in ("/livez", "/readyz", "/v2/health/ready", "/docs.json", "/schema.json"):
            assert "numeric" not in client.get(path).raise_for_status().text


def test_a_request_id_cannot_forge_a_header_or_a_log_line(server):
    response = server.client.post("/sample", content=numeric(), headers={"x-request-id": 'a", "status": 1'})
    assert '"' not in response.headers["x-request-id"]


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(b"POST /log_prob HTTP/1.1\r\nx-padding: " + b"a" * 65_536)
        assert connection.recv(4096).startswith(b"HTTP/1.1 400")


def test_pipelined_requests_are_answered_in_order(server):
    head = "POST /sample HTTP/1.1\r\nhost: x\r\nauthorization: Bearer first-key\r\nx-request-id: {}\r\n{}"
    requests = ""
    for index, n in enumerate([3000, 1, 0, 2]):
        body, last = numeric(n=n), "connection: close\r\n" if index == 3 else ""
        requests += head.format(f"id{index}", last) + f"content-length: {len(body)}\r\n\r\n{body}"
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(requests.encode())
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"200", b"400", b"200"]
    assert all(b"x-request-id: id%d" % index in reply for index, reply in enumerate(replies))


@pytest.mark.parametrize("path", ["/log_prob", "/sample", "/explain", "/encode", "/decode"])
def test_schemathesis_finds_no_server_error(server, path):
    operation = schemathesis.openapi.from_url(f"{server.url}/docs.json")[path]["POST"]
    modes = schemathesis.GenerationMode
    checks = [schemathesis.checks.not_a_server_error, schemathesis.checks.response_schema_conformance]
    checks += [schemathesis.checks.status_code_conformance]

    @settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.integers(0, 4))
    def send(case, choice):
        if isinstance(case.body, dict) and choice:  # or nearly all would stop at an unknown model
            case.body["model"] = "numeric" if choice % 2 else "mixed"
        case.call_and_validate(headers={"Authorization": "Bearer first-key"}, checks=checks)

    send()
