import os
import subprocess
import sys
import threading

import pandas as pd
import pytest

from flowgauge.models.errors import InputError
from flowgauge.training.files import write_csv

FRAME = pd.DataFrame({"amount": [1234.5, None], "city": ["Zürich", "Paris, FR"]})


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    frame = pd.DataFrame({"=A1": ["=1+1", "+x", "-x", "@x", " =x", "-5"], "n": -1.5})
    write_csv(tmp_path / "a.csv", [frame])
    assert pd.read_csv(tmp_path / "a.csv").to_dict("list") == {
        "'=A1": ["'=1+1", "'+x", "'-x", "'@x", "' =x", "-5"],
        "n": [-1.5] * 6,
    }


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    def frames():
        yield FRAME
        raise InputError("bad row")

    (path := tmp_path / "old.csv").write_text("old")
    with pytest.raises(InputError, match="bad row"):
        write_csv(path, frames())
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    for unwritable in tmp_path, tmp_path / "absent" / "a.csv":
        with pytest.raises(InputError, match="cannot be written"):
            write_csv(unwritable, [FRAME])


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=write_csv, args=(pipe, [pd.DataFrame({"x": [1]})]), daemon=True).start()
    assert pipe.read_text() == "x\n1\n"


def test_standard_output_keeps_its_place_and_torch_stays_unloaded(tmp_path):
    script = (
        "import sys, pandas; from flowgauge.training.files import write_csv; print('before');"
        "write_csv('/dev/stdout', [pandas.DataFrame({'x': [0.1], 'y': 'a b'})]);"
        "print('torch' in sys.modules)"
    )
    with (tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "before\nx,y\n0.1,a b\nFalse\n"
