"""A candidate is served by name and scores live rows in shadow, and callers never notice it."""

import asyncio
import json
import shutil
import threading

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from flowgauge import FlowDetector
from flowgauge.models import store
from flowgauge.models.model import Model
from flowgauge.service.api.bodies.binary_bodies import ARROW, write_arrow
from flowgauge.service.http.calls import Call
from flowgauge.service.runtime import shadow
from flowgauge.service.settings import read_settings
from flowgauge.service.worker import Worker
from tests import series
from tests.service.test_worker import send, spy_on, until
from tests.tables import mixed_rows

SHADOW_COUNTERS = ("rows", "ood_rows", "current_ood_rows", "disagreements", "failed_rows")


@pytest.fixture(scope="module")
def recoded(tmp_path_factory):
    """One more category, which moves the codes of the others, and a rate that makes it disagree."""
    table = mixed_rows(1200, seed=1)
    table.loc[:99, "service"] = "dns"
    detector = FlowDetector("realnvp", random_state=0, layers=1, hidden=16, epochs=2, false_alarm_rate=0.2)
    return detector.fit(table).save(tmp_path_factory.mktemp("models") / "recoded")


@pytest.fixture
def folder(folders, recoded, tmp_path, monkeypatch):
    monkeypatch.setattr(shadow, "TIME_SHARE", 1)  # no rests
    folder = shutil.copytree(folders["mixed"], tmp_path / "m")
    store.add_version(folder, *store.read(recoded), candidate=True)
    return folder


def start(folder, **settings):
    settings = {"models": [folder], "device": "cpu", "shadow_share": 1, **settings}
    return Worker(read_settings(**settings), folder.parent)


def metric(worker, name, **labels):
    families = text_string_to_metric_families(worker._exporter.render().decode())
    samples = [sample for family in families for sample in family.samples]
    return sum(
        s.value for s in samples if s.name == f"flowgauge_{name}" and labels.items() <= s.labels.items()
    )


def shadowed(worker):
    return [metric(worker, f"shadow_{name}_total") for name in SHADOW_COUNTERS]


async def ask(worker, path="/log_prob", **fields):
    reply = await send(worker, path, **fields)
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


async def settled(worker):
    await until(lambda: not worker.registry.pick(None).shadow._is_busy)
    return shadowed(worker)


def test_a_candidate_answers_by_name_and_leaves_no_trace(folder, records, tmp_path):
    worker = start(folder, flagged_log=tmp_path / "log")

    async def scenario():
        (listed,) = (await ask(worker, "/models"))["models"]
        assert (listed["model"], listed["candidate"]["model"]) == ("m:1", "m:2")
        for name in ("m:2", "m:candidate", f"m:2@{listed['candidate']['checksum']}"):
            reply = await ask(worker, inputs=records, model=name)
            assert reply["model"] == "m:2" and any(reply["is_ood"])
        await ask(worker, "/sample", model="m:candidate")
        assert not any(await settled(worker))

    asyncio.run(scenario())
    for name in (
        "rows_total",
        "ood_rows_total",
        "tail_values_total",
        "sampled_rows_total",
        "batch_rows_count",
    ):
        assert metric(worker, name) == 0
    assert metric(worker, "requests_total", endpoint="log_prob") == 0
    assert (metric(worker, "model_version"), metric(worker, "candidate_version")) == (1, 2)
    assert not (tmp_path / "log/flagged-1.jsonl").read_text()


@pytest.mark.parametrize("form", ["single rows", "one large request", "Arrow", "CSV"])
def test_the_shadow_counts_what_the_two_versions_say_of_the_rows_as_sent(folder, records, mixed_table, form):
    worker, table = start(folder), mixed_table[: len(records)]
    models = [Model.load(folder, version, "cpu") for version in (1, 2)]
    current, candidate = (model.judge(model.schema.from_frame(table)).is_ood for model in models)

    async def scenario():
        if form == "single rows":
            await asyncio.gather(*(ask(worker, inputs=[row]) for row in records))
        elif form == "one large request":  # at a rate of the caller's, which is not the versions' own
            await ask(worker, inputs=records, false_alarm_rate=0.5)
        else:
            call = Call(
                "POST", "/log_prob", {b"content-type": ARROW if form == "Arrow" else b"text/csv"}, bool
            )
            call.body = (
                write_arrow(dict(table.items())) if form == "Arrow" else table.to_csv(index=False).encode()
            )
            assert (await worker.gateway.answer(call)).status == 200
        return await settled(worker)

    wanted = [len(table), candidate.sum(), current.sum(), (candidate != current).sum(), 0]
    assert asyncio.run(scenario()) == wanted and wanted[3] > 10


def test_the_shadow_keeps_to_its_share_and_its_room(folder, records):
    worker = start(folder, shadow_share=0.25)

    async def scenario():
        await asyncio.gather(*(ask(worker, inputs=[row]) for row in records))
        small = (await settled(worker))[0]
        await ask(worker, inputs=records * 20)
        return small, (await settled(worker))[0] - small

    small, large = asyncio.run(scenario())
    assert abs(small - len(records) / 4) <= 1 and large == shadow.MAX_ROWS


def test_a_candidate_that_hangs_or_fails_changes_no_answer(folder, records):
    worker, gate = start(folder), threading.Event()
    candidate = worker.registry.pick("m:candidate").model
    candidate.evaluate = lambda rows: 1 / 0
    calls = spy_on(candidate, "evaluate", gate)

    async def scenario():
        first = await ask(worker, inputs=records)
        await until(lambda: calls)
        assert [await ask(worker, inputs=records) for _ in range(3)] == [first] * 3
        gate.set()
        counts = await settled(worker)
        await worker.check_models()
        return counts, (await send(worker, "/readyz")).status

    assert asyncio.run(scenario()) == ([0, 0, 0, 0, len(records) + shadow.MAX_ROWS], 200)


def test_the_shadow_is_dropped_before_any_request_is(folder, records):
    worker, gate = start(folder, max_queued_rows=300), threading.Event()
    model = worker.registry.pick(None).model
    evaluate = model.evaluate
    model.evaluate = lambda rows: (len(rows) == 1 or gate.wait(60)) and evaluate(rows)

    async def scenario():
        large = send(worker, inputs=records)
        await ask(worker, inputs=records[:1])
        under_load = await settled(worker)
        gate.set()
        return under_load[0], (await large).status, (await settled(worker))[0]

    assert asyncio.run(scenario()) == (0, 200, len(records))


def test_rows_that_an_incompatible_candidate_refuses_are_counted(folder, folders, records):
    store.add_version(folder, *store.read(folders["numeric"]), candidate=True)
    worker = start(folder)

    async def scenario():
        replies = await asyncio.gather(*(ask(worker, inputs=[row]) for row in records[:5]))
        return {reply["model"] for reply in replies}, await settled(worker)

    assert asyncio.run(scenario()) == ({"m:1"}, [0, 0, 0, 0, 5])


@pytest.mark.parametrize("damaged", [store.SCRIPT, store.MANIFEST])
def test_a_damaged_candidate_is_reported_and_harms_nothing(folder, records, recoded, damaged):
    (folder / "v2" / damaged).write_bytes(b"[]")
    worker = start(folder)

    async def statuses():
        await worker.registry.refresh()
        requests = [send(worker, inputs=records[:1], model=name) for name in ("m", "m:candidate")]
        return [reply.status for reply in await asyncio.gather(send(worker, "/readyz"), *requests)]

    assert asyncio.run(statuses()) == [200, 200, 404]
    assert (metric(worker, "candidate_failing"), metric(worker, "reload_failing")) == (1, 0)
    store.add_version(folder, *store.read(recoded), candidate=True)
    assert asyncio.run(statuses()) == [200, 200, 200]
    assert (metric(worker, "candidate_failing"), metric(worker, "candidate_version")) == (0, 3)


def test_promotion_reuses_the_loaded_candidate_and_ends_the_shadow(folder, records):
    worker = start(folder)
    candidate = worker.registry.pick("m:candidate").model
    store.promote(folder)
    asyncio.run(worker.registry.refresh())
    runner = worker.registry.pick(None)
    assert runner.model is candidate and runner.shadow is None
    reply = asyncio.run(ask(worker, inputs=records, model="m:2"))
    assert metric(worker, "ood_rows_total") == np.sum(reply["is_ood"]) > 0
    assert (metric(worker, "expected_ood_ratio"), metric(worker, "candidate_version")) == (0.2, 0)
    assert worker.registry.describe()[0]["candidate"] is None


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_series_is_shadowed_with_its_history_and_without_its_bad_rows(fleet_model, tmp_path, share):
    folder = shutil.copytree(fleet_model, tmp_path / "fleet")
    store.add_version(folder, *store.read(folder), candidate=True)
    worker, rows = start(folder, shadow_share=share), series.records(series.fleet(200, {"a": 0, "b": 30}, 30))
    candidate, scores = worker.registry.pick("fleet:candidate").model, []
    judge = candidate.judge
    candidate.judge = lambda rows: scores.extend(judge(rows).score) or judge(rows)

    async def scenario():
        fields = {"inputs": [{"wrong": 1}, *rows[380:]], "ids": list(range(21)), "row_errors": True}
        reply = await ask(worker, history=rows[:380], **fields)
        assert (await settled(worker))[0] == 20 * share
        return reply, await ask(worker, inputs=rows)

    reply, whole = asyncio.run(scenario())
    assert reply["score"][0] is None and reply["score"][1:] == pytest.approx(whole["score"][380:], abs=1e-3)
    assert all(np.isclose(score, reply["score"][1:], atol=1e-3).any() for score in scores)
    assert metric(worker, "tail_values_total") > 0
