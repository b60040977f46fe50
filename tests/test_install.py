"""Installed outside the checkout, and used from a folder with the user's own models.py and service.py."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.serving import serve
from tests.tables import mixed_rows

ROOT = Path(__file__).parents[1]
FOLDERS = ("flowgauge", "models", "service", "training")
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for name in FOLDERS
    for path in sorted((ROOT / name).rglob("*.py"))
}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree's sources."""
    source = tmp_path / "source"
    for name in FOLDERS:
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Sources"]):
        run("git", *command, cwd=source)
    return source


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installs_whole_then_trains_and_serves(source, tmp_path, way):
    site, work = tmp_path / "site", tmp_path / "work"
    wanted = {
        name.removeprefix("flowgauge/") for name in run("git", "ls-files", *FOLDERS, cwd=source).split()
    }
    if way == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    package = next(tmp_path.glob("*.whl")) if way == "wheel" else f"git+{source.as_uri()}"
    run(*PIP, "install", *OFFLINE, "--target", site, package)
    assert {name for name in wanted if not (site / "flowgauge" / name).exists()} == set()
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "flowgauge"}

    work.mkdir()
    for name in ("models.py", "service.py", "training.py"):
        (work / name).write_text("raise SystemExit('the user\\'s own file was imported')")
    mixed_rows(1000).to_csv(work / "rows.csv", index=False)
    path, flowgauge = {"PYTHONPATH": str(site)}, site / "bin" / "flowgauge"
    where = run(
        sys.executable,
        "-c",
        "import flowgauge.models as m; print(m.__file__)",
        cwd=work,
        env=os.environ | path,
    )
    assert where.startswith(str(site))
    run(
        flowgauge,
        "train",
        "rows.csv",
        "--out",
        "m",
        "--arch=realnvp",
        "--epochs=1",
        cwd=work,
        env=os.environ | path,
    )
    with serve(command=[flowgauge, "serve", "m"], cwd=work, env=path) as server:
        assert server.post("/log_prob", inputs=server.post("/sample", n=2)["samples"])["model"] == "m:1"
        assert server.client.get("/explorer").status_code == 200


def requirements(*extras):
    lines = [*PROJECT["dependencies"], *(line for extra in extras for line in EXTRAS[extra])]
    return {canonicalize_name(found.name): found.specifier for found in map(Requirement, lines)}


def test_every_dependency_has_a_floor_and_admits_its_pinned_version():
    allowed = requirements(*EXTRAS)
    assert [name for name, bounds in allowed.items() if not {">=", "=="} & {b.operator for b in bounds}] == []
    pins = re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert [name for name, version in pins if name in allowed and version not in allowed[name]] == []


def test_everything_that_the_source_imports_is_declared():
    imported = set()
    for node in (node for text in SOURCES.values() for node in ast.walk(ast.parse(text))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    declared = requirements(*EXTRAS.keys() - {"dev", "bench"}).keys()
    providers = metadata.packages_distributions()
    assert [
        module
        for module in sorted(imported - sys.stdlib_module_names - {"flowgauge"})
        if not declared & set(map(canonicalize_name, providers.get(module, [module])))
    ] == []


def test_torch_stays_at_releases_with_torchscript_which_one_module_uses():
    assert list(requirements()["torch"].filter(["2.15.1", "2.16.0", "3.0"])) == ["2.15.1"]
    installs = re.findall(r"pip install (?:[^\n;&]|\\\n)*? torch\b(?!-)", (ROOT / "Dockerfile").read_text())
    assert installs and all("-c constraints.txt" in command for command in installs)
    jit = re.compile(r"(?<!`)torch\.(jit|_C\._jit)|from torch import .*\bjit\b")
    assert [name for name, text in SOURCES.items() if jit.search(text)] == ["models/engines/torchscript.py"]


def test_no_source_indexes_the_lines_of_an_errors_message():
    """A message may be empty. `errors.one_line` allows for that."""
    indexing = re.compile(r"error\b.*\.splitlines\(\)\[")
    assert [name for name, text in SOURCES.items() if indexing.search(text)] == []
