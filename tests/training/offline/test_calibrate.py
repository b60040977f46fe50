"""A new threshold for the same weights."""

import os
import shutil
import stat

import numpy as np
import pandas as pd
import pytest

import flowgauge
from flowgauge import FlowDetector, InputError, display
from flowgauge.models import store
from flowgauge.service.monitoring.tails import Tails
from flowgauge.training.offline.calibrate import calibrate
from tests.tables import mixed_rows

TINY = {"random_state": 0, "layers": 1, "hidden": 8, "epochs": 2}


@pytest.fixture
def folder(mixed_model, tmp_path):
    return shutil.copytree(mixed_model, tmp_path / "m")


@pytest.fixture
def write(tmp_path):
    def write(rows, mode=0o644):
        rows.to_csv(path := tmp_path / "recent.csv", index=False)
        path.chmod(mode)
        return path

    return write


def shifted(count, seed):
    rows = mixed_rows(count, seed)
    return rows.assign(load=rows.load + 10)


def rate(detector, rows):
    return (detector.predict(rows) < 0).mean()


def test_the_rate_holds_again_and_nothing_stale_is_said(folder, write, capsys):
    result, fresh = calibrate(folder, write(shifted(3000, 1))), shifted(4000, 2)
    old, new = flowgauge.load(folder, 1), flowgauge.load(folder)
    np.testing.assert_array_equal(new.score_samples(fresh[:50]), old.score_samples(fresh[:50]))
    assert rate(old, fresh) == pytest.approx(result["old"]["ood_rate"], abs=0.03) and rate(old, fresh) > 0.04
    assert 0.004 < rate(new, fresh) < 0.018 and 0.007 < result["new"]["ood_rate"] < 0.014
    assert result["new"]["planted_flagged"] < result["old"]["planted_flagged"]
    assert "sensitivity" in display.calibration_text(folder, result)

    assert old.drift(fresh)["drifted"] and not new.drift(fresh)["drifted"]
    assert new.drift(mixed_rows(2000, 3))["columns"][0]["column"] == "load"
    assert Tails(new.model_.usual_columns()).count(new._rows(fresh)).max() < 0.03 * len(fresh)
    assert new.model_.manifest["training"]["forward_test"]["rows"] == 1500
    assert "has the weights of version 1" in (folder / "v2" / store.REPORT).read_text()
    display.show_model(folder, 2)
    assert "calibrated on 3000 recent rows" in capsys.readouterr().out
    assert store.read_history(folder)[-1][:2] == (2, "calibrate")


def test_the_new_rate_is_not_measured_on_the_rows_that_set_it(folder, write):
    rows = mixed_rows(1000, 1)
    rows.loc[800:, "load"] += 25  # a fifth that the other rows know nothing of
    assert calibrate(folder, write(rows))["new"]["ood_rate"] > 0.1


def test_training_rows_and_copies_do_not_set_the_threshold(folder, write, mixed_table):
    recent = mixed_rows(1000, 1)
    result = calibrate(folder, write(pd.concat([mixed_table, recent, recent, recent])))
    assert (
        result["left_out"]["used in training"] >= 2000 and result["left_out"]["copies of other rows"] == 2000
    )
    assert 0.003 < rate(flowgauge.load(folder), mixed_rows(4000, 2)) < 0.02


def test_too_few_rows_and_the_training_file_are_refused(folder, write):
    with pytest.raises(InputError, match="needs 99 rows, but there are 50"):
        calibrate(folder, write(mixed_rows(50, 1)))
    FlowDetector("realnvp", **TINY).fit(data := write(mixed_rows(1000))).save(folder)
    with pytest.raises(InputError, match="trained on this very data"):
        calibrate(folder, data)
    assert store.versions(folder) == [1, 2]


def test_segments_keep_their_own_rate_and_labelled_rows_stay_out(tmp_path, write):
    def rows(count, seed, spread):
        table = mixed_rows(count, seed).assign(bad=np.arange(count) < 10)
        table.loc[table.service == "smtp", "seconds"] *= spread
        return table

    detector = FlowDetector("realnvp", 0.05, segment="service", label="bad", **TINY).fit(rows(1500, 0, 1))
    recent = rows(3000, 1, 1.5)
    recent = recent[(recent.service != "ftp") | (recent.index < 50)]
    result = calibrate(detector.save(tmp_path / "m"), write(recent))
    assert result["left_out"] == {"labelled as anomalies": 10} and result["thin_segments"] == ["ftp"]
    fresh, new = rows(6000, 2, 1.5), flowgauge.load(tmp_path / "m")
    assert all(0.025 < rate(new, fresh[fresh.service == name]) < 0.08 for name in ("http", "smtp"))


def test_files_are_shared_only_where_the_permissions_agree(folder, write):
    def state(version):
        files = list(store.version_path(folder, version).iterdir())
        is_shared = (files[0].parent / store.SCRIPT).samefile(folder / "v1" / store.SCRIPT)
        return is_shared, {stat.S_IMODE(path.stat().st_mode) & 0o044 for path in files}

    for path in (folder / "v1").iterdir():
        path.chmod(0o644)
    umask = os.umask(0o022)
    try:
        for mode in (0o644, 0o600, 0o644):
            calibrate(folder, write(mixed_rows(200, 1), mode))
    finally:
        os.umask(umask)
    assert list(map(state, (1, 2, 3, 4))) == [(True, {0o044}), (True, {0o044}), (False, {0}), (False, {0})]
    assert store.prune(folder, 1) == [1, 2] and store.verify(folder, 4)


def test_calibrating_a_candidate_does_not_make_it_current(folder, write):
    calibrate(folder, data := write(mixed_rows(200, 1)), candidate=True)
    calibrate(folder.with_name("m:2"), data)
    assert (store.current_version(folder), store.candidate_version(folder)) == (1, 3)


def test_a_time_series(tmp_path, write):
    def readings(start, count, noise):
        times = np.arange(start, start + count)
        return pd.DataFrame(
            {"t": times, "x": np.sin(times / 9) + np.random.default_rng(start).normal(0, noise, count)}
        )

    seen = readings(0, 1500, 0.1)
    detector = FlowDetector(time="t", window=8, false_alarm_rate=0.05, **TINY).fit(seen)
    result = calibrate(detector.save(tmp_path / "m"), write(pd.concat([seen, readings(1500, 3000, 0.2)])))
    assert result["left_out"] == {"used in training": 1500} and result["old"]["ood_rate"] > 0.2
    assert 0.02 < rate(flowgauge.load(tmp_path / "m"), readings(4500, 3000, 0.2)) < 0.09


def test_images(tmp_path):
    from tests.pictures import spots, tiny_backbone

    seen = spots(60)
    detector = FlowDetector(false_alarm_rate=0.1, backbone=tiny_backbone(tmp_path), **TINY).fit(seen)
    np.save(tmp_path / "recent.npy", np.concatenate([seen, 255 - spots(200, seed=1)]))
    result = calibrate(detector.save(tmp_path / "m"), tmp_path / "recent.npy")
    assert result["left_out"] == {"used in training": 60} and result["old"]["ood_rate"] > 0.5
    assert 0.03 < rate(flowgauge.load(tmp_path / "m"), 255 - spots(200, seed=2)) < 0.2
