"""Training under torchrun, and after a kill."""

import subprocess
import sys

import numpy as np
import pytest

import flowgauge
from flowgauge.models import store
from tests.serving import PATIENCE, free_port
from tests.tables import mixed_rows

SIZE = {"arch": "realnvp", "layers": 2, "hidden": 16, "epochs": 60}
FLAGS = [f"--{name}={value}" for name, value in SIZE.items()] + ["--device=cpu"]
DIE_AT_THE_THIRD_CHECKPOINT = """
import itertools, os
from flowgauge.cli import main
from flowgauge.training.optim import checkpoint

checkpoint.INTERVAL_SECONDS, saves, save = 0, itertools.count(1), checkpoint.Checkpoint.save_if_due
checkpoint.Checkpoint.save_if_due = lambda *given: save(*given) or (next(saves) == 3 and os._exit(9))
main()
"""
FRESH = mixed_rows(3000, seed=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.parquet"
    mixed_rows(4000).to_parquet(path)
    return path


@pytest.fixture(scope="module")
def alone(data):
    return flowgauge.FlowDetector(random_state=0, device="cpu", **SIZE).fit(data).log_prob(FRESH)


def test_two_processes_reach_the_same_likelihood_and_write_one_version(data, alone, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, "-m", *torchrun, "-m", "flowgauge", "train", data, "--out", tmp_path, *FLAGS]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    assert store.versions(tmp_path) == [1]
    assert flowgauge.load(tmp_path).log_prob(FRESH).mean() == pytest.approx(alone.mean(), abs=0.05)


def test_a_killed_job_resumes_and_ends_as_if_it_had_not_been(data, alone, tmp_path):
    arguments = ["train", data, "--out", tmp_path, *FLAGS]
    killed = subprocess.run([sys.executable, "-c", DIE_AT_THE_THIRD_CHECKPOINT, *arguments], timeout=PATIENCE)
    assert killed.returncode == 9 and store.versions(tmp_path) == []
    command = [sys.executable, "-m", "flowgauge", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.stderr.startswith("Resuming") and "step/s" not in result.stderr  # a pipe gets no bar
    np.testing.assert_allclose(flowgauge.load(tmp_path).log_prob(FRESH), alone, atol=1e-3)
    assert not (tmp_path / ".checkpoints").exists()
