"""Two workers share the callers that connect together, and neither waits for one that hangs."""

from contextlib import closing

import numpy as np
import pytest

from flowgauge.service.http.accepting import PATIENCE_SECONDS, Turns
from tests.service.http.wire import Wire, request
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
def both_accept_and_are_idle(running):
    def both_accept():
        with closing(Wire(running)) as first, closing(Wire(running)) as second:
            return shares(running, [first, second]) == [1, 1]

    running.wait_until(both_accept)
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


@pytest.fixture
def workers(tmp_path):
    """Three workers' views of one table. The first has a connection, so it is the last in line."""
    views = [Turns(tmp_path / "turns", 3, index) for index in (1, 2, 3)]
    views[0].opened()
    return views


def seconds_until_its_turn(worker, start=0.0):
    return next(now for now in np.arange(0, 5, 0.01) if worker.is_mine(start + now))


def test_nobody_waits_for_a_worker_that_is_starting_or_stopping(workers):
    assert seconds_until_its_turn(workers[0]) == 0
    workers[1].attend(True)
    assert not workers[0].is_mine(1.0)
    workers[1].attend(False)
    assert workers[0].is_mine(1.01)


def test_each_worker_in_line_is_given_its_own_time(workers):
    for worker in workers:
        worker.attend(True)
    assert seconds_until_its_turn(workers[0]) == pytest.approx(2 * PATIENCE_SECONDS, abs=0.1)


def test_a_quiet_minute_does_not_count_as_waiting(workers):
    workers[1].attend(True)
    assert not workers[0].is_mine(0.0)
    assert seconds_until_its_turn(workers[0], start=60.0) == pytest.approx(PATIENCE_SECONDS, abs=0.1)


def test_a_worker_that_was_passed_over_is_back_in_line_once_it_looks(workers):
    workers[1].attend(True)
    waited = seconds_until_its_turn(workers[0])
    assert workers[1].is_mine(waited)
    assert not workers[0].is_mine(waited)
