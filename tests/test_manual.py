"""The manual's commands run as written, on a free port, and its links lead somewhere."""

import doctest
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer

from flowgauge import FlowDetector
from flowgauge.cli import app
from tests.serving import PATIENCE, free_port

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_script(script, folder):
    port = str(free_port())
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "FLOWGAUGE_PORT": port,
        "no_proxy": "*",
    }
    log = folder / "output"
    with log.open("w") as output:
        command = ["bash", "-ec", script.replace("3000", port)]
        shell = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            assert shell.wait(2 * PATIENCE) == 0, log.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    return log.read_text()


def test_the_readmes_demo(tmp_path):
    assert [line.split("#")[0].strip() for line in blocks("README.md", "sh")[0].splitlines()] == [
        "make demo",
        "make test",
    ]
    plan = ["make", "--dry-run", "--no-print-directory", "--old-file=.venv/.installed", "demo"]
    command = subprocess.check_output(plan, cwd=ROOT, text=True).strip().removeprefix(".venv/bin/")
    output = run_script(f"{command} --port 3000", tmp_path)
    benign, malignant = output.split("Malignant tumours")
    assert benign.count("  normal") >= 4 and malignant.count("UNUSUAL") >= 4
    assert "curl http://127.0.0.1" in output and "/explorer" in output


def test_the_tutorial_and_the_readmes_own_data(tmp_path, monkeypatch, capsys):
    steps, own = blocks("docs/tutorial.md", "sh"), blocks("README.md", "sh")[1].splitlines()
    # The README's commands are the tutorial's own.
    commands = [
        shlex.split(line.rstrip("& "))
        for step in steps
        for line in step.splitlines()
        if line.startswith("flowg")
    ]
    assert all(shlex.split(line, comments=True) in commands for line in own)
    output = run_script("\n".join(steps), tmp_path)
    for expected in (
        '"is_ood":[true]',
        '"column":"area"',
        'flowgauge_ood_rows_total{model="model"} 1',
        "No drift",
        "pressure,stuck",
    ):
        assert expected in output
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text("\n".join(blocks("docs/tutorial.md", "python")))
    runpy.run_path("example.py")
    assert "[-1]" in capsys.readouterr().out


def test_the_example_of_a_users_own_layers(tmp_path, capsys):
    (tmp_path / "example.py").write_text("\n".join(blocks("docs/architecture.md", "python")))
    runpy.run_path(str(tmp_path / "example.py"))
    assert "0.2216, 0.5310" in capsys.readouterr().out


def test_the_detectors_docstring_names_every_parameter_and_its_example_runs():
    assert [name for name in FlowDetector().get_params() if f" {name}: " not in FlowDetector.__doc__] == []
    failed, attempted = doctest.testmod(sys.modules[FlowDetector.__module__])
    assert attempted and not failed


def test_the_reference_names_every_command_and_option():
    reference = (ROOT / "docs" / "reference.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        flags = [parameter.opts[0] for parameter in command.params if parameter.opts[0].startswith("-")]
        assert [word for word in (f"flowgauge {name}", *flags) if word not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
