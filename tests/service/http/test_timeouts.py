"""No client keeps a connection by doing nothing, with the shortcut on or off."""

import pytest

from tests.service.http.wire import request
from tests.serving import serve

MAX_CONNECTIONS = 20


@pytest.fixture(scope="module")
def running(folders, shortcut):
    options = {"timeout": 1, "idle_timeout": 1, "max_connections": MAX_CONNECTIONS}
    with serve(folders["numeric"], shortcut=shortcut, **options) as server:
        yield server


def test_stalled_and_idle_clients_are_let_go(running, connect):
    stalled = [connect().send(part) for part in (request()[:-5], request("/encode")[:-5], request()[:20])]
    silent, idle = connect(), connect().send(request("/livez", b"", "GET"))
    refused = connect().send(request("/absent")[:-5])
    assert [wire.read().status for wire in (*stalled, idle, refused)] == [408, 408, 408, 200, 404]
    assert all(wire.is_closed() for wire in (*stalled, silent, idle, refused))
    running.wait_until(lambda: running.metric("flowgauge_requests_total", status="408") == 2)


def test_a_client_that_never_reads_is_dropped(running, connect):
    with pytest.raises(ConnectionError):
        connect().send(request("/static/swagger-ui-bundle.js", b"", "GET") * 500_000)


def test_connections_past_the_limit_are_refused(running, connect):
    wires = [connect() for _ in range(MAX_CONNECTIONS + 1)]
    reply = wires[-1].read()
    assert (reply.status, reply.headers["retry-after"]) == (503, "1")
    running.wait_until(lambda: running.client.get("/livez").status_code == 200)
