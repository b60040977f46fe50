import sys

import pytest

from flowgauge.cli import main
from tests.tables import mixed_rows


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Gives a command's output, or with `fails` its error message."""

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["flowgauge", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        assert bool(ended.value.code) == fails, ended.value.code
        return ended.value.code if fails else capfd.readouterr().out

    monkeypatch.chdir(tmp_path)
    mixed_rows(1200, seed=1).to_csv("rows.csv", index=False)
    return run
