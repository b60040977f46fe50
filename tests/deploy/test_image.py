"""The Dockerfile's and the compose file's own commands, replayed in a folder with no Docker engine.

The whole replay installs everything, so it runs only when REPLAY_PYTHON names the Python to start from.
"""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from string import Template

import httpx
import pytest

from tests.deploy.files import ROOT, compose_services, instructions, program, run
from tests.serving import free_port, serve

# The absolute paths that the image makes for itself.
OWN_PATHS = re.compile(r"(?<![\w./])/(?=(?:opt/venv|opt/compose|src|models|flagged|secrets|tmp)\b)")


def stages():
    """The instructions of each stage, after those of the stage that it starts from."""
    found = {}
    for instruction, value in instructions(ROOT):
        if instruction == "FROM":
            parent, _, name = value.partition(" AS ")
            steps = found[name or "final"] = list(found.get(parent, ()))
        else:
            steps.append((instruction, value))
    return found


class Image:
    """A folder that stands for the image's root. Both stages share it, so COPY --from has nothing to do."""

    def __init__(self, root, python):
        self.root = root
        for name in ("bin", "tmp"):
            (root / name).mkdir()
        root.chmod(0o755)
        (root / "tmp").chmod(0o1777)
        (root / "bin/python").symlink_to(python)

    def moved(self, text):
        return text if str(self.root) in text else OWN_PATHS.sub(f"{self.root}/", text)

    def build(self, steps, **arguments):
        self.env, self.workdir, self.settings = {"PATH": f"{self.root}/bin:{os.defpath}"}, self.root, {}
        declared = {}
        for instruction, value in steps:
            value = self.moved(value)
            if instruction in ("ENV", "ARG"):
                for name, _, text in (pair.partition("=") for pair in shlex.split(value)):
                    if instruction == "ENV":
                        self.env[name] = Template(text).substitute(self.env)
                    else:
                        declared[name] = arguments.get(name, text)
            elif instruction == "WORKDIR":
                self.workdir = Path(value)
            elif instruction == "COPY" and not value.startswith("--from"):
                self.copy(*value.split())
            elif instruction == "RUN":  # pip keeps this machine's settings
                run("sh", "-c", value, cwd=self.workdir, env=os.environ | declared | self.env)
            else:
                self.settings[instruction] = value

    def copy(self, *paths):
        """As from a checkout that was made under umask 027."""
        target = self.workdir / paths[-1]
        target.mkdir(parents=True, exist_ok=True)
        for source in (ROOT / name for name in paths[:-1]):
            if source.is_dir():
                skip = shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, target, symlinks=True, ignore=skip, dirs_exist_ok=True)
            else:
                shutil.copy(source, target)
        run("chmod", "-R", "o=", target)

    def as_user(self, command, **variables):
        """The command as a container runs it: as the image's user, with only the image's variables."""
        user, group = self.settings["USER"].split(":")
        variables |= {"TMPDIR": "/tmp", "OMP_NUM_THREADS": 1}
        assignments = [self.moved(f"{name}={value}") for name, value in variables.items()]
        switch = [program("setpriv"), "--reuid", user, "--regid", group, "--clear-groups", "--no-new-privs"]
        own = [f"{name}={value}" for name, value in self.env.items()]
        return [*switch, "env", "-i", "-C", self.root, *own, *assignments, *map(self.moved, command)]


def test_everything_that_is_copied_is_in_the_build_context():
    copies = [value.split() for steps in stages().values() for kind, value in steps if kind == "COPY"]
    sources = {name for copy in copies if not copy[0].startswith("--from") for name in copy[:-1]}
    assert all((ROOT / name).exists() for name in sources)
    assert sources == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, as a Docker build does")


@needs_root
def test_the_images_user_can_read_its_scripts():
    with tempfile.TemporaryDirectory(prefix="flowgauge-image-") as folder:
        image = Image(Path(folder), sys.executable)
        image.build(stages()["final"])
        scripts = sorted((ROOT / "deploy/compose").glob("*.py"))
        found = run(*image.as_user(["cat", *(f"/opt/compose/{path.name}" for path in scripts)]))
    assert found == "".join(path.read_text() for path in scripts)


@needs_root
@pytest.mark.skipif("REPLAY_PYTHON" not in os.environ, reason="takes minutes; REPLAY_PYTHON turns it on")
def test_the_image_installs_trains_and_serves():
    services = compose_services()
    with tempfile.TemporaryDirectory(prefix="flowgauge-image-") as folder:
        image = Image(Path(folder), os.environ["REPLAY_PYTHON"])
        image.build(stages()["build"], TORCH_BACKEND=os.environ.get("TORCH_BACKEND", ""))
        shutil.rmtree(image.workdir)  # the final stage has no sources
        image.build(stages()["final"])
        run(*image.as_user(["pip", "check"]))
        print(run("du", "-sh", image.moved("/opt/venv")))

        for name in ("secrets", "train", "train"):
            print(run(*image.as_user(services[name]["command"], **services[name].get("environment", {}))))

        port = free_port()
        variables = services["service"]["environment"] | {
            "FLOWGAUGE_HOST": "127.0.0.1",
            "FLOWGAUGE_PORT": port,
        }
        command = image.as_user(json.loads(image.settings["CMD"]), **variables)
        health_check = json.loads(image.settings["HEALTHCHECK"].partition("CMD")[2])
        with serve(command=command, port=port, api_key_file=image.moved("/secrets/api/key")) as server:
            run(*image.as_user(health_check, **variables))
            reply = server.post("/log_prob", inputs=server.post("/sample", n=3, seed=0)["samples"])
            assert (reply["model"], len(reply["is_ood"])) == ("default:1", 3)
            assert httpx.get(f"{server.url}/models", trust_env=False).status_code == 401
            assert server.client.get("/explorer").status_code == 200
            assert all(worker.uids().effective != 0 for worker in server.workers())
        assert server.process.returncode == 0
