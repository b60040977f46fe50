"""Every way of starting the service is safe by default, and a bad start ends with a clear message."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import psutil
import pytest

from flowgauge.models import store
from flowgauge.models.errors import FlowgaugeError
from flowgauge.service import launch as service_launch
from flowgauge.service.settings import read_settings
from tests.serving import FLOWGAUGE, launch, serve

ROOT = Path(__file__).resolve().parents[2]
BENTOML = [sys.executable, "-m", "bentoml"]
ROW = [0.1, 0.2, 0.3, 0.4]


@pytest.fixture
def bentoml_env(tmp_path):
    """Tracking is on, as for a new user, but BentoML's debug switch prints each event and sends none."""
    home = str(tmp_path / "bentoml")
    return {"BENTOML_HOME": home, "BENTOML_DO_NOT_TRACK": "false", "__BENTOML_DEBUG_USAGE": "true"}


def run(command, cwd, env):
    result = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Tracking Payload" not in result.stdout + result.stderr
    return result.stdout


def assert_safe(server):
    connections = psutil.Process(server.process.pid).net_connections("tcp")
    assert {c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert httpx.post(f"{server.url}/log_prob", json={"inputs": [ROW]}, trust_env=False).status_code == 401
    assert "Tracking Payload" not in server.log()


def test_flowgauge_serve_is_safe(server):
    assert_safe(server)


def test_a_bento_built_from_the_checkout_serves(folders, bentoml_env):
    run([*BENTOML, "build"], ROOT, bentoml_env)
    (source,) = Path(bentoml_env["BENTOML_HOME"]).glob("bentos/flowgauge-service/*/src")
    assert {path.name for path in source.iterdir()} == {
        *("bentofile.yaml", "pyproject.toml", "flowgauge", "models", "service", "training")
    }
    assert "onnxruntime" in (source.parent / "env/python/requirements.txt").read_text()
    # -S hides an editable install, as a container has none.
    command = [sys.executable, "-S", "-m", "bentoml", "serve", "flowgauge-service:latest"]
    bentoml_env |= {"PYTHONPATH": sysconfig.get_path("purelib"), "FLOWGAUGE_MODELS": "numeric"}
    home = folders["numeric"].parent
    with serve(command=command, cwd=home, env=bentoml_env, api_key="k") as server:
        assert server.post("/log_prob", inputs=[ROW])["model"] == "numeric:1"
        assert_safe(server)


def test_a_bundle_holds_exactly_the_current_version(folders, tmp_path, bentoml_env):
    folder = shutil.copytree(folders["numeric"], tmp_path / "Pump model")
    for _ in range(2):
        store.add_version(folder, *store.read(folder, 1))
    store.rollback(folder)
    for name in ("models.py", "service.py", ".env"):
        (tmp_path / name).write_text("raise SystemExit('a file of the user was read')")
    assert "flowgauge-pump-model:" in run([*FLOWGAUGE, "bundle", folder.name], tmp_path, bentoml_env)
    shutil.rmtree(folder)

    (source,) = Path(bentoml_env["BENTOML_HOME"]).glob("bentos/*/*/src")
    assert [path.name for path in source.glob("model/*/*")] == ["v2"]
    assert not list(source.rglob(".env"))
    assert "FLOWGAUGE_HOST=0.0.0.0" in (source.parent / "env/docker/Dockerfile").read_text()
    command = [*BENTOML, "serve", "flowgauge-pump-model:latest"]
    with serve(command=command, cwd=tmp_path, env=bentoml_env, api_key="k") as server:
        assert server.post("/log_prob", inputs=[ROW])["model"] == "Pump model:2"
        assert_safe(server)


def test_bentoml_serve_refuses_an_open_host_without_a_key(folders, bentoml_env):
    command = [*BENTOML, "serve", "--host", "0.0.0.0"]
    with launch(command, cwd=ROOT, env=bentoml_env, models=folders["numeric"]) as server:
        assert server.process.wait(120) == 1
        assert "FLOWGAUGE_ALLOW_UNAUTHENTICATED" in server.log()
        assert "Tracking Payload" not in server.log()


@pytest.mark.parametrize(
    ("command", "variables", "words"),
    [
        (
            [*FLOWGAUGE, "serve", "numeric"],
            {"BENTOML_CONFIG_OPTIONS": "services.http.cors.enabled=true"},
            "cors.enabled",
        ),
        (
            [*BENTOML, "serve", service_launch.SERVICE, "--timeout-keep-alive", "5"],
            {},
            "--timeout-keep-alive",
        ),
    ],
    ids=["setting", "option"],
)
def test_what_bentoml_would_ignore_stops_the_start(folders, bentoml_env, command, variables, words):
    with launch(
        command, cwd=folders["numeric"].parent, env=bentoml_env | variables, models="numeric"
    ) as server:
        assert server.process.wait(120) == 1
        assert f"{words} has no effect on this service: set FLOWGAUGE_" in server.log()
        assert "Traceback" not in server.log()


def test_a_model_that_will_not_load_stops_the_server(folders, tmp_path):
    manifest, files = store.read(folders["numeric"])
    store.add_version(tmp_path / "model", manifest, files | {store.SCRIPT: b"with the right checksum"})
    with launch([*FLOWGAUGE, "serve", tmp_path / "model"]) as server:
        assert server.process.wait(120) == 1
        assert "torch cannot load" in server.log()
        assert "Traceback" not in server.log()


def test_a_worker_that_keeps_dying_as_it_loads_stops_the_server(folders, tmp_path):
    # Only a worker imports torch, to load a model. This one ends it as the kernel would for lack of memory.
    (tmp_path / "torch.py").write_text("import signal; signal.raise_signal(signal.SIGKILL)")
    with launch([*FLOWGAUGE, "serve", folders["numeric"]], env={"PYTHONPATH": str(tmp_path)}) as server:
        assert server.process.wait(120) == 1
        assert "too little memory" in server.log()


def test_mistakes_are_reported_before_anything_starts(folders, tmp_path):
    good = [folders["numeric"]]
    damaged = shutil.copytree(folders["numeric"], tmp_path / "damaged")
    (damaged / "v1" / store.SCRIPT).write_bytes(b"")
    (tmp_path / "empty").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for models, settings, words in [
            ([], {}, "no model to serve"),
            ([tmp_path / "absent"], {}, "not a model folder"),
            ([damaged], {}, "is damaged"),
            (good, {"host": "0.0.0.0"}, "without a key"),
            (good, {"api_key_file": tmp_path / "empty"}, "holds no API key"),
            (good, {"api_key_file": tmp_path / "absent"}, "cannot be read"),
            (good, {"workers": 0}, "FLOWGAUGE_WORKERS"),
            (good, {"cors_origins": "app.example.com"}, "FLOWGAUGE_CORS_ORIGINS"),
            (good, {}, "already in use"),
        ]:
            with pytest.raises(FlowgaugeError, match=words):
                service_launch.serve(models, port=taken.getsockname()[1], **settings)


def test_flags_override_variables_and_reach_the_workers(monkeypatch):
    monkeypatch.setenv("FLOWGAUGE_PORT", "4000")
    monkeypatch.setenv("FLOWGAUGE_WORKERS", "3")
    monkeypatch.setenv("FLOWGAUGE_API_KEY", "a,b")
    monkeypatch.setenv("FLOWGAUGE_CORS_ORIGINS", "https://A.example/, http://b.example:8080")
    settings = read_settings(models=[Path("/with,comma")], port=5000, workers=None)
    assert (settings.port, settings.workers, settings.api_keys()) == (5000, 3, [b"a", b"b"])
    assert settings.cors_origins == ["https://a.example", "http://b.example:8080"]
    for name, value in settings.as_environment().items():
        monkeypatch.setenv(name, value)
    assert read_settings().model_dump() == settings.model_dump()
    read_settings(api_key="", allow_unauthenticated=True).check_exposure("0.0.0.0")
