"""HTTP itself, with the shortcut on and off: the same tests, and the same answers."""

import contextlib
import gzip
import itertools
import json
import shutil
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from flowgauge.service.http.watchdog import MAX_HELD_BYTES
from tests.service.http.wire import BODY, ROW, Wire, request
from tests.serving import PATIENCE, serve

MAX_BODY_BYTES = 4_000_000
ORIGIN = "https://app.example"
H2C = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAMAAABkAAQAAP__"}
CHUNKED = {"content_length": None, "transfer_encoding": "chunked"}
CHUNKS = b"5\r\n%b\r\n%x\r\n%b\r\n0\r\nx-trailer: 1\r\n\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:])
MB = 2**20


@pytest.fixture(scope="module")
def running(folders, shortcut):
    """With a timeout that no test outlasts, so whatever ends a stalled client here is something else."""
    options = {"timeout": 3600, "max_body_bytes": MAX_BODY_BYTES, "cors_origins": ORIGIN}
    with serve(folders["numeric"], shortcut=shortcut, log_requests="none", **options) as server:
        yield server


@pytest.fixture(scope="module")
def score(numeric):
    return numeric.evaluate(np.array([ROW]))[1]


def memory(server):
    return server.workers()[0].memory_info().rss


def open_connections(server):
    return sum(c.status == psutil.CONN_ESTABLISHED for c in server.workers()[0].net_connections("tcp"))


def gzipped(body):
    return gzip.compress(body, mtime=0)


SPELLINGS = {
    "plain": request(),
    "h2c": request(**H2C),
    "h2c, chunked": request(body=CHUNKS, **H2C, **CHUNKED),
    "h2c, large": request(body=BODY + b" " * 300_000, **H2C),
    "websocket": request(connection="Upgrade", upgrade="websocket"),
    "chunked": request(body=CHUNKS, **CHUNKED),
    "gzip": request(body=gzipped(BODY), content_encoding="gzip"),
    "joined gzip": request(body=gzipped(BODY[:9]) + gzipped(BODY[9:]), content_encoding="GZIP"),
    "gzip at the limit": request(body=gzipped(BODY.ljust(MAX_BODY_BYTES)), content_encoding="gzip"),
    "deflate": request(body=zlib.compress(BODY), content_encoding="deflate"),
    "identity": request(content_encoding="identity"),
    "long header": request(cookie="a" * 60_000),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_of_a_request_is_scored(connect, score, name):
    wire = connect()
    for _ in range(2):
        assert_allclose(wire.send(SPELLINGS[name]).read().json()["score"], score, rtol=1e-4)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*SPELLINGS, "wrong"]), min_size=1, max_size=12), st.data())
def test_requests_are_answered_in_order_however_they_are_cut(running, names, data):
    wrong = request(body=b"{")
    stream = b"".join(
        SPELLINGS.get(name, wrong).replace(b"host: x", b"host: x\r\nx-request-id: %d" % index, 1)
        for index, name in enumerate(names)
    )
    cuts = sorted(data.draw(st.lists(st.integers(0, 1000), max_size=6)))
    ends = [0, *(cut * len(stream) // 1000 for cut in cuts), len(stream)]
    with contextlib.closing(Wire(running)) as wire:
        for start, end in itertools.pairwise(ends):
            wire.send(stream[start:end])
        replies = [wire.read() for _ in names]
    assert [reply.headers["x-request-id"] for reply in replies] == list(map(str, range(len(names))))
    assert [reply.status for reply in replies] == [400 if name == "wrong" else 200 for name in names]


REFUSALS = {
    "brotli": (request(content_encoding="br"), 415, "gzip or deflate"),
    "two encodings": (request(content_encoding="gzip, gzip"), 415, "gzip or deflate"),
    "not gzip": (request(content_encoding="gzip"), 400, "not valid gzip"),
    "cut gzip": (request(body=gzipped(BODY)[:-4], content_encoding="gzip"), 400, "cut short"),
    "bomb": (
        request(body=zlib.compress(bytes(10 * MAX_BODY_BYTES)), content_encoding="deflate"),
        413,
        "limit",
    ),
    "too long": (request(content_length=MAX_BODY_BYTES + 1), 413, "limit"),
    "no host": (request().replace(b"host: x\r\n", b""), 400, "not valid HTTP"),
    "two lengths": (request(transfer_encoding="chunked"), 400, "not valid HTTP"),
    "bad chunk": (request(body=b"zz\r\n", **CHUNKED), 400, "not valid HTTP"),
    "not HTTP": (b"hello\r\n\r\n", 400, "not valid HTTP"),
    "tunnel": (request("localhost:1", b"", "CONNECT"), 400, "not a proxy"),
    "endless headers": (b"POST /log_prob HTTP/1.1\r\nx: " + b"a" * 65_536, 400, "headers are larger"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_its_cause(connect, name):
    sent, status, words = REFUSALS[name]
    reply = connect().send(sent).read()
    assert reply.status == status
    assert words in reply.json()["error"]


@pytest.mark.parametrize(
    "sent",
    [
        request(connection="close"),
        request(connection="close, Upgrade", upgrade="h2c"),
        request().replace(b"HTTP/1.1", b"HTTP/1.0"),
    ],
    ids=["close", "close with h2c", "HTTP 1.0"],
)
def test_a_last_request_is_answered_before_the_close(connect, sent):
    wire = connect().send(sent)
    assert wire.read().status == 200
    assert wire.is_closed()


def test_expect_continue(connect):
    wire = connect().send(request(expect="100-continue").removesuffix(BODY))
    assert wire.read().status == 100
    assert wire.send(BODY).read().status == 200


def test_only_the_named_origins_may_call(running):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    for origin, allowed in ((ORIGIN, ORIGIN), ("https://other.example", None)):
        replies = [running.client.options("/log_prob", headers={"origin": origin, **asking})]
        replies += [
            running.client.post("/log_prob", content=b, headers={"origin": origin}) for b in (BODY, "{")
        ]
        assert [reply.headers.get("access-control-allow-origin") for reply in replies] == [allowed] * 3


def test_the_v2_probes_answer_as_kserves_client_expects(running):
    assert running.client.get("/v2/health/live").json() == {"live": True}
    assert running.client.get("/v2/health/ready").json() == {"ready": True}
    assert running.client.get("/v2/models/numeric/ready").json()["ready"] is True


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_tritonclient_with_compression(running, numeric, rows, algorithm):
    triton = pytest.importorskip("tritonclient.http")
    tensor = triton.InferInput("inputs", rows.shape, "FP64").set_data_from_numpy(rows)
    compression = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    with triton.InferenceServerClient(f"127.0.0.1:{running.port}") as client:
        assert client.is_server_live() and client.is_server_ready()
        result = client.infer("numeric", [tensor], **compression)
    assert_allclose(result.as_numpy("score")[:50], numeric.evaluate(rows[:50])[1], atol=1e-3)


JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;

class Client {
    public static void main(String[] args) throws Exception {
        var body = HttpRequest.BodyPublishers.ofString(args[1]);
        var request = HttpRequest.newBuilder(URI.create(args[0])).POST(body);
        var reply = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        System.out.println(reply.body());
    }
}
"""


@pytest.mark.parametrize("program", ["javac", "curl"])
def test_clients_that_offer_http2(running, score, tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"there is no {program} on PATH")
    (tmp_path / "Client.java").write_text(JAVA_CLIENT)
    url = f"{running.url}/log_prob"
    command = {
        "javac": ["java", "-XX:TieredStopAtLevel=1", tmp_path / "Client.java", url, BODY],
        "curl": ["curl", "--silent", "--noproxy", "*", "--http2", url, "-d", BODY],
    }[program]
    assert_allclose(json.loads(subprocess.check_output(command, timeout=PATIENCE))["score"], score, rtol=1e-4)


def test_a_client_that_pipelines_without_reading_is_held_back(running, connect):
    wire, before = connect(), memory(running)
    one = request("/sample", b'{"n": 64}')
    wire.socket.settimeout(1)
    with pytest.raises(TimeoutError):
        wire.send(one * 300_000)
    wire.socket.settimeout(PATIENCE)
    assert running.post("/log_prob", inputs=[ROW])["is_ood"] == [False]
    assert memory(running) < before + 30 * MB
    assert {wire.read().status for _ in range(2000)} == {200}  # more than the sockets' buffers hold


def test_unread_replies_are_not_kept_without_bound(running, connect):
    """Together they are over the limit, which is 16 MiB here. Each is more than a socket's buffer holds."""
    others, body = open_connections(running), b'{"n": 100000}'
    for _ in range(8):
        wire = connect().send(request("/sample", body))
        running.wait_until(wire.has_news)
    running.wait_until(lambda: open_connections(running) <= others + 4)
    assert running.post("/log_prob", inputs=[ROW])["is_ood"] == [False]
    running.wait_until(lambda: running.client.post("/sample", content=body).status_code == 200)


def test_many_unfinished_requests_share_one_limit(running, connect):
    unfinished = request(body=BODY.ljust(250_000))[:-1]
    wires = [connect().send(unfinished) for _ in range(MAX_HELD_BYTES // 250_000 + 20)]
    running.wait_until(wires[0].has_news)
    assert running.post("/log_prob", inputs=[ROW])["is_ood"] == [False]
    assert wires[-1].send(b" ").read().status == 200


def test_sigterm_finishes_what_can_be_finished_and_waits_for_nothing_else(running, connect):
    """The last test of its server."""
    idle, late, stalled, mute, deaf = (connect() for _ in range(5))
    assert idle.send(request()).read().status == 200
    deaf.send(request("/sample", b'{"n": 100000}'))
    running.wait_until(deaf.has_news)
    late.send(request()[:-5]), stalled.send(request()[:-5]), mute.send(request()[:20])

    def keep_busy(wire):
        while (reply := wire.send(request()).read()).headers["connection"] != "close":
            assert reply.status == 200
        return reply.status

    busy = [connect() for _ in range(4)]
    assert [wire.send(request()).read().status for wire in busy] == [200] * 4
    with ThreadPoolExecutor(4) as pool:
        last_statuses = pool.map(keep_busy, busy)
        running.process.terminate()
        assert list(last_statuses) == [200] * 4
    assert late.send(request()[-5:]).read().status == 200
    with pytest.raises(ConnectionRefusedError):
        connect()
    assert idle.is_closed()
    assert (stalled.read().status, mute.read().status) == (408, 408)
    assert running.process.wait(PATIENCE) == 0
    assert '"level":"error"' not in running.log()
