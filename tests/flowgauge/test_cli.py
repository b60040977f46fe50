"""The commands, called as the console script calls them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import flowgauge
from flowgauge.training.table import formats
from tests.tables import mixed_rows, numeric_rows

QUICK = ["--layers", "1", "--hidden", "8", "--epochs", "2"]


def test_help_loads_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "flowgauge", "--help"], capture_output=True
    )
    assert b"train" in result.stdout
    assert not any(name in result.stderr for name in (b"torch", b"numpy", b"bentoml"))


def test_a_command_ends_quietly_once_triton_is_imported():
    pytest.importorskip("triton")
    code = "import triton; from flowgauge.cli import main; main()"
    assert not subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True).stderr


def test_scoring_loads_no_library_that_only_training_needs():
    code = (
        "import sys, flowgauge.training.offline.score, flowgauge.training.table.pipeline; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "scipy.stats"} & set(loaded)


def test_train_says_how_it_read_each_column_and_adds_versions(run):
    printed = " ".join(run("train", "rows.csv", "--out", "m", "--ignore", "Load", *QUICK).split())
    for line in ("service category, 3 known", "often exactly 0", "secure boolean", "load ignored: as asked"):
        assert line in printed
    printed = run("train", "rows.csv", "--out", "m", *QUICK)
    assert "m:2" in printed and "it needs 'load'" in printed and "flowgauge promote m:2 --force" in printed
    assert "--force" in run("promote", "m", fails=True) and "version 2" in run("promote", "m", "--force")
    assert "version 1" in run("rollback", "m") and "m:1" in run("info", "m")
    assert json.loads(run("info", "m", "--json"))["training"]["rows"] == 1200


def test_unnamed_rows_train_and_score_from_npy_and_headerless_csv(run):
    rows = numeric_rows(1100)
    np.save("rows.npy", rows)
    np.savetxt("bare.csv", rows, delimiter=",")
    run("train", "rows.npy", "--out", "m", *QUICK)
    assert run("score", "m", "rows.npy") == run("score", "m", "bare.csv")
    run("sample", "m", "-n", 5, "--out", "samples.csv")
    assert len(run("score", "m", "samples.csv").splitlines()) == 1 + 5


def test_score_streams_the_python_apis_results_in_input_order(run, mixed_model, monkeypatch):
    monkeypatch.setattr(formats, "CELLS_PER_BATCH", 6 * 500)
    run("score", mixed_model, "rows.csv", "--out", "scores.csv", "--explain", "--false-alarm-rate", 0.02)
    scores, detector, table = pd.read_csv("scores.csv"), flowgauge.load(mixed_model), mixed_rows(1200, seed=1)
    assert list(scores)[:5] == ["log_prob", "score", "p_value", "is_ood", "reason_1"]
    np.testing.assert_allclose(scores.log_prob, detector.log_prob(table), rtol=1e-5)
    assert list(scores.is_ood) == list(detector.p_value(table) <= 0.02) == list(scores.reason_1.notna())


def test_sample_repeats_under_a_seed_and_equals_the_python_api(run, mixed_model):
    run("sample", mixed_model, "-n", 50, "--seed", 4, "--out", "samples.csv")
    pd.testing.assert_frame_equal(pd.read_csv("samples.csv"), flowgauge.load(mixed_model).sample(50, seed=4))


def test_users_text_stays_text_in_samples_and_on_the_terminal(run):
    pd.DataFrame({"[red]a\x1b[2J": ["=1+1", "@x"] * 20, "site": ["n", "s"] * 20}).to_csv(
        "odd.csv", index=False
    )
    assert "[red]a\\x1b[2J" in run("train", "odd.csv", "--out", "m", "--context", "site", *QUICK)
    run("sample", "m", "-n", 20, "--context", "site=n", "--out", "samples.csv")
    samples = pd.read_csv("samples.csv")
    assert set(samples.iloc[:, 0]) <= {"'=1+1", "'@x"} and set(samples.site) == {"n"}


def test_evaluate_and_drift(run, mixed_model):
    table = mixed_rows(400, seed=1).assign(bad=[0, 1] * 200)
    table.assign(seconds=table.seconds + 3 * table.bad).to_csv("test.csv", index=False)
    figures = json.loads(run("evaluate", mixed_model, "test.csv", "--label", "bad", "--json"))
    assert figures["auroc"] > 0.98 and figures["anomalies"] == 200 and figures["false_alarm_rate"] < 0.05
    assert f"{figures['auroc']:.4f}" in run("evaluate", mixed_model, "test.csv", "--label", "bad")
    assert "seconds" in run("drift", mixed_model, "test.csv")
    assert not json.loads(run("drift", mixed_model, "rows.csv", "--json"))["drifted"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score MODEL word.csv --out out.csv", "ow 1200, column 'load'"),
        ("score MODEL infinite.csv --out out.csv", "row 1200, column 'load': infinity"),
        ("train infinite.csv --out m", "row 1200, column 'load': infinity"),
        ("score MODEL narrow.csv --out out.csv", "column 'fee' is absent"),
        ("score MODEL rows.csv --out rows.csv", "would overwrite the data"),
        ("score MODEL rows.csv --false-alarm-rate 1e-6", "needs 999999 calibration rows"),
        ("score nowhere rows.csv", "nowhere is not a model folder"),
        ("evaluate MODEL rows.csv --label bad", "column 'bad' is absent"),
        ("train rows.csv --out rows.csv", "is a file"),
        ("train rows.csv --out m --arch vae", "must be one of auto"),
        ("train rows.csv --out m --ignore lod", "is 'load' meant"),
        ("train rows.csv --out m --type load", "COL=TYPE"),
        ("train rows.csv --out m --device tpu", "must be auto, cpu"),
        ("train rows.csv --out m --device auto:tpu", "must be auto, cpu"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(
    run, mixed_model, tmp_path, monkeypatch, command, message
):
    monkeypatch.setattr(formats, "CELLS_PER_BATCH", 6 * 500)
    table = mixed_rows(1200)
    table.drop(columns="fee").to_csv("narrow.csv", index=False)
    for name, value in (("word", "high"), ("infinite", "inf")):
        table.assign(load=[*table.load[:-1], value]).to_csv(f"{name}.csv", index=False)
    before = set(tmp_path.iterdir())
    error = run(*command.replace("MODEL", str(mixed_model)).split(), fails=True)
    assert message in error and "\n" not in error
    assert set(tmp_path.iterdir()) == before


def test_audit_writes_a_rank_for_each_row_and_spares_the_data(run):
    mixed_rows(200).assign(load=lambda rows: rows["load"].mask(rows.index == 41, 900)).to_csv(
        "a.csv", index=False
    )
    run("audit", "a.csv", "--out", "ranks.csv", "--top", 1)
    first = pd.read_csv("ranks.csv").query("rank == 1").iloc[0]
    assert (first["row"], first["reason_1"], first["value_1"]) == (42, "load", 900)
    assert "would overwrite the data" in run("audit", "a.csv", "--out", "a.csv", fails=True)
