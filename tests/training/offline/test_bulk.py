import ipaddress
from itertools import chain

import pandas as pd
import psutil
import pytest

from flowgauge.models.errors import InputError
from flowgauge.models.model import Model
from flowgauge.training.files import write_csv
from flowgauge.training.offline.bulk import ray_cluster, score_with_ray
from flowgauge.training.offline.score import score_file

pytest.importorskip("ray")


@pytest.fixture(scope="module")
def cluster():
    """The processes of a local cluster, which the tests share."""
    others = set(psutil.Process().children(recursive=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with ray_cluster():
            yield set(psutil.Process().children(recursive=True)) - others


@pytest.fixture
def parts(tmp_path, mixed_table):
    """The first file is by far the largest, so the others are done before it."""
    folder = tmp_path / "parts"
    tables = {
        "a.parquet": pd.concat([mixed_table] * 3),
        "b.parquet": mixed_table[:0],
        "c.PARQUET": mixed_table.iloc[:7, ::-1],
        "day=2/a.parquet": mixed_table[100:400],
        "_temporary/a.parquet": mixed_table,
    }
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(folder / name, index=False)
    (folder / "_SUCCESS").touch()
    return folder


def test_ray_writes_what_one_process_writes(cluster, mixed_model, parts, tmp_path):
    model = Model.load(mixed_model, device="cpu", threads=1)
    names = ["a.parquet", "c.PARQUET", "day=2/a.parquet"]
    batches = chain.from_iterable(score_file(model, parts / name, 0.02, explain=True) for name in names)
    rows = write_csv(tmp_path / "one.csv", batches)
    assert score_with_ray(mixed_model, parts, tmp_path / "ray.csv", 0.02, explain=True) == rows
    expected = pd.read_csv(tmp_path / "one.csv")
    assert expected["reason_1"].notna().any()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "ray.csv"), expected)


def test_a_bad_file_is_named_and_the_old_output_kept(cluster, mixed_model, parts, tmp_path):
    bad = parts / "day=2" / "a.parquet"
    pd.read_parquet(bad).drop(columns=Model.load(mixed_model).schema.names[0]).to_parquet(bad)
    (out := tmp_path / "scores.csv").write_text("old")
    with pytest.raises(InputError, match=r"day=2/a\.parquet.*absent"):
        score_with_ray(mixed_model, parts, out)
    assert out.read_text() == "old"
    assert set(tmp_path.iterdir()) == {parts, out}


def test_the_local_cluster_stays_on_loopback(cluster):
    alive = [process for process in cluster if process.is_running() and process.status() != "zombie"]
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in alive)
    sockets = [socket for process in alive for socket in process.net_connections()]
    assert any(socket.status == "LISTEN" for socket in sockets)
    for socket in sockets:
        assert ipaddress.ip_address(socket.laddr.ip.removeprefix("::ffff:")).is_loopback, socket


def test_workers_have_the_callers_priority(cluster):
    import ray

    assert ray.get(ray.remote(lambda: psutil.Process().nice()).remote()) == psutil.Process().nice()


def test_a_folder_without_parquet_files_is_refused(tmp_path):
    for folder, message in (tmp_path, "no .parquet files"), (tmp_path / "absent", "not a folder"):
        with pytest.raises(InputError, match=message):
            score_with_ray(tmp_path / "model", folder, tmp_path / "scores.csv")
