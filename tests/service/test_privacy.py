"""What one training row alone holds never comes back, and a log shows only what the caller sent."""

import asyncio
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import flowgauge
from flowgauge import FlowDetector
from flowgauge.models import store
from flowgauge.service.api.bodies.binary_bodies import ARROW, write_arrow
from flowgauge.service.http.calls import Call
from flowgauge.service.settings import read_settings
from flowgauge.service.worker import Worker

SECRET = "@secret.example"


def users(count, singles):
    random = np.random.default_rng(0)
    names = random.choice(["root", "admin", "guest"], count).astype(object)
    names[:singles] = [f"person{index}{SECRET}" for index in range(singles)]
    moments = pd.Timestamp("2024-03-01") + pd.to_timedelta(random.integers(0, 30 * 86400, count), "s")
    return pd.DataFrame({"user": names, "size": random.normal(size=count), "at": moments})


@pytest.fixture(scope="module", params=["40 addresses", "1 address", "format 1"])
def case(request, tmp_path_factory):
    """A model with secrets, and a row with a value that it does not know."""
    folder = tmp_path_factory.mktemp("privacy") / "model"
    if request.param != "format 1":
        table = users(1200, int(request.param.split()[0]))
        FlowDetector(random_state=0, layers=1, hidden=8, epochs=2).fit(table).save(folder)
        return folder, {"user": "stranger", "size": 9e3, "at": "2024-05-05T10:00:00"}
    # That format named the pooled values, and also kept a lone value as a category where such were few.
    shutil.copytree(Path(__file__).parents[1] / "models" / "formats" / "1", folder)
    manifest = json.loads((folder / "v1" / store.MANIFEST).read_text())
    service = manifest["schema"]["columns"][1]
    service["categories"][0], service["counts"][1], service["rare"] = f"lone{SECRET}", 1, [f"rare{SECRET}"]
    manifest["manifest_checksum"] = store.manifest_checksum(manifest)
    (folder / "v1" / store.MANIFEST).write_text(json.dumps(manifest))
    return folder, {"bytes": 60_000, "service": "stranger", "fee": 0, "load": 9e3}


@pytest.fixture
def ask(case, tmp_path):
    worker = Worker(read_settings(models=[case[0]], device="cpu", flagged_log=tmp_path / "log"), tmp_path)

    def ask(path, body=None, kind=b"application/json"):
        call = Call("GET" if body is None else "POST", path, {b"content-type": kind}, bool)
        call.body = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = asyncio.run(worker.gateway.answer(call))
        assert reply.status == 200, reply.body
        return reply.body.decode("latin-1")

    return ask


def test_no_endpoint_sample_or_report_gives_a_lone_value_back(case, ask, tmp_path):
    folder, stranger = case
    drawn = ask("/sample", {"n": 3000, "seed": 0})
    rows = [stranger, *json.loads(drawn)["samples"][:20]]
    count = {"name": "sample_count", "shape": [1], "datatype": "INT64", "data": [3000]}
    detector = flowgauge.load(folder)
    texts = [
        drawn,
        *(ask(path, {"inputs": rows}) for path in ("/log_prob", "/encode", "/explain")),
        ask("/decode", {"inputs": json.loads(ask("/encode", {"inputs": rows}))["latent"]}),
        ask("/v2/models/model/infer", {"inputs": [count]}),
        ask("/models"),
        ask("/metrics"),
        (tmp_path / "log" / "flagged-1.jsonl").read_text(),
        detector.sample(3000, seed=0).to_csv(),
        str(detector.drift([stranger] * 200)),
        (detector.save(tmp_path / "copy") / "v1" / store.REPORT).read_text(),
    ]
    assert [SECRET in text for text in texts] == [False] * len(texts)


def test_the_log_and_the_reasons_show_the_row_as_it_was_sent(case, ask, tmp_path):
    folder, stranger = case
    ask("/log_prob", {"inputs": [stranger | {"password": "not a column"}]})
    ask("/log_prob", {"inputs": [stranger] * 100})
    ask("/log_prob", write_arrow(pa.Table.from_pylist([stranger]).to_pydict()), ARROW)
    lines = (tmp_path / "log" / "flagged-1.jsonl").read_text().splitlines()
    assert [json.loads(line)["row"] for line in lines] == [stranger] * 102
    over_http = json.loads(ask("/explain", {"inputs": [stranger], "top": 9}))["reasons"]
    for reasons in (over_http, flowgauge.load(folder).explain(pd.DataFrame([stranger]), top=9)):
        assert "stranger" in [reason["value"] for reason in reasons[0]]
