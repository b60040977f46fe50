"""A worker in this process, where a test decides what arrives together and how the model behaves."""

import asyncio
import json
import threading
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from flowgauge import FlowDetector
from flowgauge.service.http.calls import Call
from flowgauge.service.runtime import batcher
from flowgauge.service.settings import read_settings
from flowgauge.service.worker import Worker

ROW = [0.1, 0.2, 0.3, 0.4]


@pytest.fixture
def make_worker(folders, tmp_path):
    def make(**settings):
        worker = Worker(read_settings(models=[folders["numeric"]], device="cpu", **settings), tmp_path)
        return worker, worker.registry.pick(None).model

    return make


def send(worker, path="/log_prob", gone=bool, **fields):
    call = Call("POST" if fields else "GET", path, {}, gone)
    call.body = json.dumps(fields).encode()
    return asyncio.ensure_future(worker.gateway.answer(call))


def spy_on(model, method, gate=None):
    """The sizes of the calls to that method, each of which waits for `gate`."""
    sizes, original = [], getattr(model, method)

    def spy(rows):
        sizes.append(len(rows))
        assert gate is None or gate.wait(60)
        return original(rows)

    setattr(model, method, spy)
    return sizes


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


def together(worker, path, requests):
    async def gather():
        return await asyncio.gather(*(send(worker, path, **fields) for fields in requests))

    return asyncio.run(gather())


def test_requests_share_calls_within_the_row_limit_and_bad_ones_harm_none(make_worker, numeric, rows):
    worker, model = make_worker(max_batch_rows=50)
    sizes = spy_on(model, "evaluate")
    inputs = [rows[10 * i :][: 1 + i % 3].tolist() if i % 10 else [[1, 2]] for i in range(40)]
    replies = together(worker, "/log_prob", [{"inputs": own} for own in inputs])
    assert len(sizes) == 2
    assert max(sizes) <= 50
    for index, (own, reply) in enumerate(zip(inputs, replies, strict=True)):
        if index % 10:
            assert_allclose(json.loads(reply.body)["score"], numeric.evaluate(np.array(own))[1], atol=1e-3)
        else:
            assert "inputs[0]" in json.loads(reply.body)["error"]


def test_seeded_samples_share_a_call_and_keep_their_draws(make_worker, numeric):
    worker, model = make_worker()
    sizes = spy_on(model, "sample")
    replies = together(worker, "/sample", [{"n": 2}, {"n": 3, "seed": 5}, {"n": 1, "temperature": 0.5}])
    assert sizes == [6]
    assert_allclose(json.loads(replies[1].body)["samples"], numeric.sample(numeric.noise(3, 5))[0], atol=1e-3)


def test_each_sample_request_keeps_its_own_context(tmp_path):
    random = np.random.default_rng(0)
    site = random.choice(["low", "high"], 1200)
    table = pd.DataFrame({"site": site, "level": random.normal(size=1200) + 50 * (site == "high")})
    detector = FlowDetector("realnvp", random_state=0, layers=2, hidden=16, epochs=3, context=["site"])
    worker = Worker(read_settings(models=[detector.fit(table).save(tmp_path / "tanks")]), tmp_path)
    contexts = [{"site": "low"}, [{"site": "high"}, {"site": "low"}], None, [{"site": "high"}] * 3, [1, 2]]
    replies = together(worker, "/sample", [{"n": 2, "context": context} for context in contexts])
    assert [reply.status for reply in replies] == [200, 200, 400, 400, 400]
    sites = [row["site"] for reply in replies[:2] for row in json.loads(reply.body)["samples"]]
    assert sites == ["low", "low", "high", "low"]


def test_a_request_that_breaks_the_model_takes_no_other_with_it(make_worker, caplog):
    worker, model = make_worker()
    evaluate = model.evaluate
    model.evaluate = lambda rows: evaluate(rows) if rows.max() < 100 else 1 / 0
    replies = together(
        worker, "/log_prob", [{"inputs": [ROW]}, {"inputs": [[666] * 4]}, {"inputs": [ROW] * 2}]
    )
    assert [reply.status for reply in replies] == [200, 500, 200]
    assert len(json.loads(replies[2].body)["score"]) == 2
    assert "request failed" in caplog.text


def test_outputs_of_the_wrong_length_reach_nobody(make_worker):
    worker, model = make_worker()
    evaluate = model.evaluate
    model.evaluate = lambda rows: evaluate(rows[1:])
    assert [reply.status for reply in together(worker, "/log_prob", [{"inputs": [ROW] * 2}] * 2)] == [
        500,
        500,
    ]


def test_not_ready_while_the_model_is_broken(make_worker):
    worker, model = make_worker()

    async def statuses():
        scored = await send(worker, inputs=[ROW])
        await worker.check_models()
        return scored.status, (await send(worker, "/readyz")).status, (await send(worker, "/livez")).status

    model.engine = lambda method: 1 / 0
    assert asyncio.run(statuses()) == (500, 503, 503)
    del model.engine
    assert asyncio.run(statuses()) == (200, 200, 200)


def test_overload_is_refused_at_once_and_spares_small_requests(make_worker):
    worker, model = make_worker(max_queued_rows=250)
    gate = threading.Event()
    spy_on(model, "evaluate", gate)

    async def scenario():
        admitted = [send(worker, inputs=[ROW] * 100) for _ in range(3)]
        refused = await send(worker, inputs=[ROW] * 100)  # while the model is still held
        admitted.append(send(worker, inputs=[ROW]))
        await asyncio.sleep(0)
        gate.set()
        return refused, [*await asyncio.gather(*admitted), await send(worker, inputs=[ROW] * 100)]

    refused, answered = asyncio.run(scenario())
    assert (refused.status, refused.headers) == (503, ((b"retry-after", b"1"),))
    assert [reply.status for reply in answered] == [200] * 5


def test_expired_and_disconnected_requests_are_skipped(make_worker, monkeypatch):
    worker, model = make_worker(timeout=3600)
    gate = threading.Event()
    sizes = spy_on(model, "evaluate", gate)

    async def scenario():
        running = send(worker, inputs=[ROW])
        await until(lambda: sizes)
        waiting = [send(worker, inputs=[ROW] * 2), send(worker, gone=lambda: True, inputs=[ROW] * 3)]
        await asyncio.sleep(0)
        monkeypatch.setattr(batcher, "perf_counter", lambda: time.perf_counter() + 3601)
        gate.set()
        return await asyncio.gather(running, *waiting)

    assert [reply.status for reply in asyncio.run(scenario())] == [200, 504, 499]
    assert sizes == [1]


def test_small_requests_pass_a_large_one(make_worker):
    worker, model = make_worker()
    gate, evaluate = threading.Event(), model.evaluate
    model.evaluate = lambda rows: (len(rows) == 1 or gate.wait(60)) and evaluate(rows)

    async def scenario():
        large = send(worker, inputs=[ROW] * 5000)
        smalls = [(await send(worker, inputs=[ROW])).status for _ in range(5)]
        assert not large.done()
        gate.set()
        return [*smalls, (await large).status]

    assert asyncio.run(scenario()) == [200] * 6


def test_the_flagged_log_keeps_the_newest_rows_within_its_cap(make_worker, tmp_path):
    worker, _ = make_worker(flagged_log=tmp_path / "log", flagged_log_bytes=10_000)
    together(worker, "/log_prob", [{"inputs": [[1000 + i] * 4 for i in range(500)]}])
    assert 5000 < sum(path.stat().st_size for path in (tmp_path / "log").iterdir()) <= 10_000
    assert (
        json.loads((tmp_path / "log" / "flagged-1.jsonl").read_text().splitlines()[-1])["row"] == [1499] * 4
    )

    (tmp_path / "log").rename(tmp_path / "gone")
    assert together(worker, "/log_prob", [{"inputs": [[1000] * 4]}])[0].status == 200
