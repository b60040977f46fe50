"""`score`, `sample` and `evaluate` with a model of a time series."""

import shutil

import numpy as np
import pandas as pd
import pytest

from flowgauge import InputError
from flowgauge.commands import offline
from flowgauge.models import store
from flowgauge.models.model import Model
from flowgauge.training.offline.calibrate import calibrate
from flowgauge.training.offline.evaluate import evaluate_file
from flowgauge.training.offline.score import score_file
from flowgauge.training.series import streaming
from tests.series import fleet

ROWS = fleet(300, {"a": 0, "b": 30}, seed=20)
ROWS["fault"] = (ROWS["machine"] == "b") & ROWS["time"].between("2025-03-01 03:00", "2025-03-01 03:59")
ROWS.loc[ROWS["fault"], "temperature"] += 8


@pytest.fixture(scope="module")
def model(fleet_model):
    return Model.load(fleet_model, device="cpu")


@pytest.fixture
def write(tmp_path):
    def write(rows, name="rows.csv", **options):
        rows.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return write


def scores(model, path, history=None):
    return pd.concat(score_file(model, path, history=history))[["log_prob", "score"]].to_numpy()


def test_batches_pieces_shuffling_and_notation_change_no_result(model, write, monkeypatch):
    wanted = np.transpose(model.evaluate(model.schema.from_python(ROWS)))
    monkeypatch.setattr(streaming, "BATCH_ROWS", 70)
    shuffled = ROWS.sample(frac=1, random_state=0)
    cases = [
        (scores(model, write(ROWS)), wanted),
        (scores(model, write(ROWS), write(ROWS[:0], "none.csv")), wanted),
        (scores(model, write(ROWS, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")), wanted),
        (scores(model, write(ROWS[401:]), write(ROWS[:401], "past.csv")), wanted[401:]),
        (scores(model, write(shuffled)), wanted[shuffled.index]),
        (scores(model, write(ROWS[1::3]), write(ROWS.drop(ROWS.index[1::3]), "past.csv")), wanted[1::3]),
    ]
    for found, own in cases:
        np.testing.assert_allclose(found, own, atol=1e-3, rtol=1e-4)


def test_score_lists_events_and_says_what_changed(fleet_model, write, tmp_path):
    out, listed = tmp_path / "out.csv", tmp_path / "events.csv"
    offline.score(fleet_model, write(ROWS), out, explain=True, events=listed)
    rows, events = pd.read_csv(out), pd.read_csv(listed)
    assert events["flagged_rows"].sum() == rows["is_ood"].sum()
    assert rows["change_1"][ROWS["fault"]].mode()[0] == "level up"
    event = events.loc[events["flagged_rows"].idxmax()]
    assert (event["series"], event["columns"], event["start"]) == ("b", "temperature", "2025-03-01 03:00:00")
    assert event["start"] <= event["peak"] <= event["end"] and event["score"] == rows["score"].max()


def test_sample_continues_a_file_and_evaluate_takes_a_history(model, fleet_model, write, tmp_path):
    offline.sample(fleet_model, 2, tmp_path / "next.csv", history=write(ROWS[ROWS["machine"] == "b"]))
    drawn = pd.read_csv(tmp_path / "next.csv")
    assert drawn["time"].tolist() == ["2025-03-01 05:00:00", "2025-03-01 05:01:00"]
    assert set(drawn["machine"]) == {"b"} and drawn["temperature"].between(95, 105).all()
    past = write(ROWS[:200], "past.csv")
    assert evaluate_file(model, write(ROWS[200:]), "fault", past, past).figures["auroc"] > 0.9


def test_calibrating_on_later_rows_keeps_the_scores(model, fleet_model, write, tmp_path):
    folder, path = shutil.copytree(fleet_model, tmp_path / "copy"), write(ROWS[:340])
    assert calibrate(folder, path)["rows"] == 340
    np.testing.assert_allclose(scores(Model.load(folder, 2), path), scores(model, path))


def test_what_makes_no_sense_is_refused(fleet_model, numeric_model, write, tmp_path):
    path, out = write(ROWS), tmp_path / "out.csv"
    refused = {
        "takes no history": lambda: offline.score(numeric_model, path, out, history=path),
        "trained with --time": lambda: offline.score(numeric_model, path, out, events=tmp_path / "e.csv"),
        "would overwrite": lambda: offline.score(fleet_model, path, out, events=path),
        "in the history, column 'flow'": lambda: offline.score(
            fleet_model, path, out, history=write(ROWS.drop(columns="flow"), "past.csv")
        ),
        "history holds 2": lambda: offline.sample(fleet_model, history=path),
        "--events lists": lambda: offline.drift(fleet_model, path),
    }
    for message, command in refused.items():
        with pytest.raises(InputError, match=message):
            command()


def test_the_report_draws_the_series(fleet_model):
    page = (store.version_path(fleet_model, 1) / store.REPORT).read_text()
    assert all(
        text in page for text in ("The last values of flow", "threshold", "90% of forecasts", "forward test")
    )
