"""Two workers share the callers that connect together, and neither waits for one that hangs."""

import pytest

from tests.service.http.wire import request
from tests.serving import serve


@pytest.fixture(scope="module")
def running(numeric_model):
    with serve(numeric_model, workers=2) as server:
        server.client.close()
        yield server


def shares(server, wires):
    """How many of these connections each worker holds, once each has been answered."""
    for wire in wires:
        assert wire.send(request()).read().status == 200
    ports = {wire.socket.getsockname()[1] for wire in wires}
    held = [worker.net_connections("tcp") for worker in server.workers()]
    return [sum(bool(link.raddr) and link.raddr.port in ports for link in links) for links in held]


@pytest.fixture(autouse=True)
def no_connections(running):
    workers = running.workers()
    running.wait_until(lambda: not any(link.raddr for one in workers for link in one.net_connections("tcp")))


@pytest.mark.parametrize("callers", [2, 4, 64])
def test_callers_that_connect_together_are_shared_evenly(running, connect, callers):
    wires = [connect() for _ in range(callers)]
    assert shares(running, wires) == [callers // 2] * 2


def test_a_worker_that_hangs_is_passed_over_until_it_accepts_again(running, connect):
    hung = running.workers()[0]
    hung.suspend()
    try:
        assert shares(running, [connect() for _ in range(4)]) == [0, 4]
    finally:
        hung.resume()
    running.wait_until(lambda: shares(running, [connect()]) == [1, 0])
