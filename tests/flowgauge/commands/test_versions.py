"""Naming versions, training candidates, options in a file, comparing, and keeping columns."""

import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import flowgauge
from flowgauge import FlowDetector, ModelError
from flowgauge.models import store
from tests.tables import mixed_rows

CONFIG = """
arch = "realnvp"
layers = 1
hidden = 8
epochs = 1
seed = 7
false-alarm-rate = 0.05
ignore = "load"
candidate = true
type = {secure = "category"}
"""


@pytest.fixture
def model(run, mixed_model):
    """A folder called m. Version 1 is current, and the candidate has the same weights and flags 20%."""
    shutil.copytree(mixed_model, "m")
    run("calibrate", "m", "rows.csv", "--false-alarm-rate", 0.2, "--candidate")
    return Path("m")


def test_a_version_is_named_wherever_a_model_is_taken(run, model):
    current, named = (pd.read_csv(io.StringIO(run("score", name, "rows.csv"))) for name in ("m", "m:2"))
    assert current.is_ood.mean() < 0.03 and 0.19 < named.is_ood.mean() <= 0.2
    assert flowgauge.load("m:2").false_alarm_rate_ == 0.2 and "m:2" in run("info", "m:2")
    assert "has no version 3; it has 1, 2" in run("sample", "m:3", fails=True)
    assert "never changes" in run("train", "rows.csv", "--out", "m:2", fails=True)
    assert "whole model folder" in run("prune", "m:2", "--keep", 1, fails=True)
    with pytest.raises(ModelError, match="version 1 was asked for too"):
        flowgauge.load("m:2", version=1)

    flowgauge.load("m:2").save("night:1")
    assert flowgauge.load("night:1").model_.label == flowgauge.load("night:1:1").model_.label == "night:1:1"

    assert "version 2" in run("promote", "m") and "version 1" in run("rollback", "m", "--to", 1)
    flowgauge.load("m").save("m", candidate=True)
    assert "deleted 2; kept 1, 3" in run("prune", "m", "--keep", 1)
    facts, history = run("info", "m").split("history\n")
    assert "1 (current), 3 (candidate)" in facts
    actions = [line.split()[1] for line in history.splitlines()]
    assert actions == ["train", "candidate", "promote", "rollback", "candidate", "prune"]


def test_options_come_from_a_file_and_flags_win(run):
    Path("train.toml").write_text(CONFIG + 'out = "m"')
    assert "flowgauge promote m" in run("train", "rows.csv", "--config", "train.toml", "--seed", 0)
    manifest = json.loads(run("info", "m", "--json"))
    wanted = {"hidden": 8, "ignore": ["load"], "types": {"secure": "category"}, "random_state": 0}
    assert wanted.items() <= manifest["training"]["parameters"].items()
    assert manifest["calibration"]["false_alarm_rate"] == 0.05
    assert manifest["training"]["data_checksum"] == hashlib.sha256(Path("rows.csv").read_bytes()).hexdigest()
    assert "has no current version" in run("score", "m", "rows.csv", fails=True)

    FlowDetector(config="train.toml", hidden=4).fit("rows.csv").save("m")
    parameters = store.verify(Path("m"), 2)["training"]["parameters"]
    assert (wanted | {"hidden": 4, "random_state": 7}).items() <= parameters.items()
    assert store.candidate_version(Path("m")) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epoch = 3", "the key 'epoch' is unknown; is 'epochs' meant?"),
        ("[train]\nepochs = 3", "the key 'train' is unknown"),
        ("epochs = 2.5", "the key 'epochs' is wrong"),
        ("epochs = 0", "epochs must be a whole number"),
        ("type = ['fee=money']", "the type of column 'fee' must be one of"),
        ("arch = maf", "is not a TOML file"),
    ],
)
def test_a_mistake_in_the_options_file_is_named(run, content, message):
    Path("train.toml").write_text(content)
    assert message in run("train", "rows.csv", "--out", "m", "--config", "train.toml", fails=True)


def test_compare_gives_rates_disagreements_and_their_reasons(run, model):
    rows = mixed_rows(400, seed=2).assign(bad=np.arange(400) < 20)
    rows.loc[:19, "load"] = 65
    rows.to_csv("labelled.csv", index=False)
    result = json.loads(run("compare", "m:1", "m:2", "labelled.csv", "--label", "bad", "--json"))
    strict, loose = result["models"]
    flags = [flowgauge.load(name).predict(rows) < 0 for name in ("m:1", "m:2")]
    assert [strict["ood_rate"], loose["ood_rate"]] == [flagged.mean() for flagged in flags]
    assert strict["auroc"] == pytest.approx(roc_auc_score(rows.bad, -flowgauge.load("m").score_samples(rows)))
    assert strict["flagged_alone"] == 0 and loose["flagged_alone"] == result["disagreements"] > 0
    listed = {entry["row"] - 1: entry for entry in loose["rows_flagged_alone"]}
    assert sorted(listed) == np.flatnonzero(flags[0] != flags[1]).tolist()
    reasons = [entry["reasons"][0] for entry in listed.values() if entry["is_anomaly"]]
    assert sum((reason["column"], reason["value"]) == ("load", 65) for reason in reasons) > len(reasons) / 2
    text = run("compare", "m", "m:2", "labelled.csv", "--label", "bad")
    assert f"disagree on {len(listed)} of 400 rows" in text and text.count("AUROC") == 2


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_kept_cells_pass_through_unchanged(run, mixed_model, suffix):
    ids, big = ["007", "1.50", "NA", 'a,"b"', "1e3", "Zoë"], [2**62 + 1, 2, 3, None, 5, 6]
    rows = mixed_rows(6).assign(id=ids, big=pd.array(big))
    if suffix == "jsonl":
        rows.astype({"big": object}).to_json("few.jsonl", orient="records", lines=True)
    else:
        getattr(rows, f"to_{suffix}")(f"few.{suffix}", index=False)
    printed = run("score", mixed_model, f"few.{suffix}", "--keep", "ID", "--keep", "big", "--keep", "service")
    results = pd.read_csv(io.StringIO(printed), dtype=str, keep_default_na=False)
    assert list(results)[4:] == ["id", "big", "service"]
    assert results.id.tolist() == ids and results.big.tolist() == [str(number or "") for number in big]


def test_keep_names_a_column_that_is_absent_or_would_clash(run, mixed_model):
    mixed_rows(6).assign(score=1).to_csv("few.csv", index=False)
    assert "'id' is absent" in run("score", mixed_model, "few.csv", "--keep", "id", fails=True)
    assert "two columns" in run("score", mixed_model, "few.csv", "--keep", "score", fails=True)
