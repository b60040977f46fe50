"""One server through its life: new versions, a damaged one, a rollback and a killed worker."""

import contextlib
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowgauge
from flowgauge.models import store
from flowgauge.models.model import Model
from tests.serving import serve

ROW = [0.1, 0.2, 0.3, 0.4]
SWAPS = 8


@pytest.fixture(scope="module")
def folder(tmp_path_factory, numeric_model, rows):
    """Version 2 answers differently from version 1."""
    folder = shutil.copytree(numeric_model, tmp_path_factory.mktemp("rollout") / "pumps")
    flowgauge.FlowDetector(arch="realnvp", layers=2, hidden=8, epochs=1).fit(rows[:500] + 5).save(folder)
    return folder


@pytest.fixture(scope="module")
def running(folder):
    with serve(folder, reload_interval=0.05) as server:
        yield server


@contextlib.contextmanager
def traffic(server):
    """The replies to a steady stream of requests, all of which must succeed."""
    replies, stop = [], threading.Event()

    def send():
        while not stop.is_set():
            replies.append(server.post("/log_prob", inputs=[ROW]))

    with ThreadPoolExecutor(3) as pool:
        senders = [pool.submit(send) for _ in range(3)]
        try:
            yield replies
        finally:
            stop.set()
    for sender in senders:
        sender.result()


def add_damaged_version(folder):
    version = max(store.versions(folder)) + 1
    path = shutil.copytree(store.version_path(folder, 1), store.version_path(folder, version))
    (path / store.SCRIPT).write_bytes(b"half a file")
    (folder / "next").write_text(str(version))
    (folder / "next").replace(folder / "current")


def open_request(server, path, body):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=120)
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection


def test_swaps_under_load_fail_no_request_and_leak_no_memory(running, folder):
    wanted = [Model.load(folder, version).evaluate(np.array([ROW]))[0][0] for version in (2, 1)]
    assert abs(wanted[0] - wanted[1]) > 1
    memory = []
    with traffic(running) as replies:
        for swap in range(SWAPS):
            version = store.add_version(folder, *store.read(folder, 1 + swap % 2))
            running.wait_until(lambda version=version: replies and replies[-1]["model"] == f"pumps:{version}")
            memory.append(running.metric("flowgauge_resident_memory_bytes"))
    versions = np.array([int(reply["model"].split(":")[1]) for reply in replies])
    assert_allclose([reply["log_prob"][0] for reply in replies], np.take(wanted, versions % 2), rtol=1e-4)
    assert running.metric("flowgauge_reloads_total", result="ok") == SWAPS
    assert running.metric("flowgauge_rows_total") == len(replies)
    assert memory[-1] < 1.1 * memory[1]


def test_rollback_is_followed(running, folder):
    version = store.rollback(folder)
    running.wait_until(lambda: running.post("/log_prob", inputs=[ROW])["model"] == f"pumps:{version}")
    assert running.metric("flowgauge_model_version") == version


def test_a_damaged_version_is_refused_even_by_a_replaced_worker(running, folder):
    label = running.post("/log_prob", inputs=[ROW])["model"]
    with traffic(running) as replies:
        add_damaged_version(folder)
        running.wait_until(lambda: running.metric("flowgauge_reload_failing") == 1)
    assert {reply["model"] for reply in replies} <= {label}
    assert running.metric("flowgauge_reloads_total", result="failed") >= 1
    assert "does not match its checksum" in running.log()

    rows_before = running.metric("flowgauge_rows_total")
    running.workers()[0].kill()
    running.wait_until(lambda: running.client.get("/readyz").status_code == 200)
    assert running.post("/log_prob", inputs=[ROW])["model"] == label
    assert running.metric("flowgauge_rows_total") == rows_before + 1
    assert running.metric("flowgauge_workers") == 1

    running.wait_until(lambda: running.metric("flowgauge_reload_failing") == 1)
    store.rollback(folder)
    running.wait_until(lambda: running.metric("flowgauge_reload_failing") == 0)


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/sample", {"n": 100_000}), ("/explain", {"inputs": [ROW] * 1000})],
    ids=["short", "asgi"],
)
def test_work_stops_when_the_client_leaves(running, path, fields):
    labels = {"endpoint": path[1:]}
    open_request(running, path, json.dumps(fields)).close()
    running.wait_until(lambda: running.metric("flowgauge_requests_total", **labels) == 1)
    assert running.metric("flowgauge_requests_total", status="499", **labels) == 1
    assert running.metric("flowgauge_batch_rows_sum", **labels) < fields.get("n", 1000)
