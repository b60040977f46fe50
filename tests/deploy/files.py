"""The deployment files, as their own tools read them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from dockerfile_parse import DockerfileParser

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARDS = {
    path.name: json.loads(path.read_text()) for path in sorted(DEPLOY.glob("grafana/dashboards/*.json"))
}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run(*command, **options):
    """The output of a command that must succeed."""
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def instructions(folder):
    """The lines of the folder's Dockerfile, each as its instruction and the rest."""
    with (Path(folder) / "Dockerfile").open("rb") as file:
        lines = DockerfileParser(fileobj=file).structure
    return [(line["instruction"], line["value"]) for line in lines if line["instruction"] != "COMMENT"]


def compose_services(*overrides, **variables):
    files = [part for name in ("docker-compose.yml", *overrides) for part in ("--file", name)]
    command = [program("docker-compose"), "--env-file", os.devnull, *files, "config", "--format", "json"]
    return json.loads(run(*command, cwd=ROOT, env=variables))["services"]
