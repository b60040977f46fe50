"""The client gives what the model gives in Python, through a real service with tight limits."""

import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

import flowgauge
from flowgauge import Client, FlowDetector, FlowgaugeError, InputError
from tests.pictures import encoded, spots, tiny_backbone
from tests.serving import free_port, serve
from tests.tables import mixed_rows, numeric_rows

KEY = "a-key"
TINY = {"random_state": 0, "layers": 1, "hidden": 8, "epochs": 2}


def readings(count, seed):
    """Three machines that take turns, with times as text that does not sort."""
    times = pd.date_range("2025-01-31 20:00", periods=count // 3, freq="min").repeat(3)
    level = np.sin(np.arange(count) / 40) + np.random.default_rng(seed).normal(0, 0.1, count)
    return pd.DataFrame(
        {"at": times.strftime("%d/%m/%Y %H:%M"), "series": [1, 2, 3] * (count // 3), "level": level}
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory, numeric_model, mixed_model):
    home = tmp_path_factory.mktemp("client")
    shutil.copytree(numeric_model, home / "numeric")
    shutil.copytree(mixed_model, home / "mixed")
    FlowDetector(time="at", series="series", window=8, **TINY).fit(readings(1500, 0)).save(home / "series")
    FlowDetector(backbone=tiny_backbone(home), **TINY).fit(spots(1000)).save(home / "images")
    flowgauge.load(numeric_model).save(home / "numeric")
    return home


@pytest.fixture(scope="module")
def connect(home):
    models = [home / name for name in ("numeric:1", "mixed", "series", "images")]
    with serve(*models, api_key=KEY, max_rows=300) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield lambda model, key=KEY: Client(server.url, key, model=model)


def assert_same(results, wanted):
    pd.testing.assert_frame_equal(results, wanted, rtol=1e-3, atol=5e-3)


def test_it_loads_no_torch():
    code = "import sys; from flowgauge import Client; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_table_in_every_form(connect, home):
    rows = mixed_rows(1000, 1).set_axis(range(5000, 0, -5))
    rows.to_csv(home / "rows.csv", index=False, sep=";", decimal=",")
    wanted = flowgauge.load(home / "mixed").judge(rows)
    with connect("mixed") as client:
        assert_same(client.log_prob(rows.iloc[:, ::-1].assign(extra=[[1, 2]] * 1000)), wanted)
        for form in (rows.to_dict("records"), rows.to_numpy().tolist(), rows.to_numpy(), home / "rows.csv"):
            assert_same(client.log_prob(form), wanted.reset_index(drop=True))
        assert client.log_prob(rows, 0.5).is_ood.equals(client.log_prob(rows).p_value <= 0.5)
        assert client.log_prob([]).dtypes.equals(wanted.dtypes)


def test_an_array_and_a_version_that_the_service_was_told_to_keep(connect, home):
    with connect("numeric:1") as client:
        assert_same(
            client.log_prob(numeric_rows(700)), flowgauge.load(home / "numeric").judge(numeric_rows(700))
        )


def test_images(connect, home):
    images = spots(20, seed=1)
    with connect("images") as client:
        for form in (images, list(map(encoded, images))):
            assert_same(client.log_prob(form), flowgauge.load(home / "images").judge(form))


def test_a_stream_in_pieces_gets_the_results_of_the_whole(connect, home):
    rows = readings(1200, 1)
    wanted = flowgauge.load(home / "series").judge(rows)
    with connect("series") as client:
        assert_same(client.log_prob(rows.sample(frac=1, random_state=0)).sort_index(), wanted)
        pieces = []
        for start, stop in [(0, 1), (1, 5), (5, 700), (700, 701), (701, 1200)]:
            with pytest.raises(InputError, match="row 1, column 'level'"):
                client.log_prob(rows[start : start + 1].assign(level="high"))
            pieces.append(client.log_prob(rows[start:stop]))
        assert_same(pd.concat(pieces), wanted)
        client.forget()
        assert_same(client.log_prob(rows[1100:]), flowgauge.load(home / "series").judge(rows[1100:]))


def test_errors_name_their_cause(connect):
    rows = mixed_rows(1000).astype({"load": object})
    rows.loc[876, "load"] = "heavy"
    records = rows[:3].to_dict("records")
    del records[1]["fee"]
    with connect("mixed") as client:
        with pytest.raises(InputError, match="row 877, column 'load'"):
            client.log_prob(rows)
        with pytest.raises(InputError, match="'fee' is absent"):
            client.log_prob(records)
    for client, message in [
        (connect("mixed", "wrong"), "answered 401"),
        (connect(None), "must name one of numeric:1, mixed:1"),
        (Client(f"http://127.0.0.1:{free_port()}"), "no reply from 127.0.0.1"),
    ]:
        with client, pytest.raises(FlowgaugeError, match=message):
            client.log_prob(rows)


def test_an_overload_is_waited_out_but_not_for_ever(connect, monkeypatch):
    statuses, waits = [], []

    class Overloaded(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0))
            self.send_header("Retry-After", "2")
            self.end_headers()

    monkeypatch.setattr("flowgauge.client.client.sleep", waits.append)
    with HTTPServer(("127.0.0.1", 0), Overloaded) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            for timeout, replies in ((60, [503, 503, 418]), (1, [503])):
                statuses += replies
                client = Client(f"http://127.0.0.1:{server.server_port}", timeout=timeout)
                with client, pytest.raises(FlowgaugeError, match=f"answered {replies[-1]}"):
                    client.log_prob([[1.0]])
        finally:
            server.shutdown()
    assert waits == [2, 4]
