"""Versions of a model folder: adding them, going back, and who may read them."""

import errno
import itertools
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowgauge
from flowgauge import FlowDetector, InputError, ModelError
from flowgauge.models import store
from flowgauge.models.permissions import Readers
from tests.tables import mixed_rows


@pytest.fixture
def folder(numeric_model, tmp_path):
    return shutil.copytree(numeric_model, tmp_path / "model")


def add(folder):
    return store.add_version(folder, {"schema": {}}, {store.SCRIPT: b"a tiny version"})


def test_versions_add_up_also_concurrently_and_roll_back_past_damage(folder):
    manifest, files = store.read(folder)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(lambda _: store.add_version(folder, manifest, files), range(3))) == [2, 3, 4]
    (folder / "v3" / "flow.pt").unlink()
    assert [store.rollback(folder), store.rollback(folder)] == [2, 1]
    with pytest.raises(ModelError, match="no usable version before"):
        store.rollback(folder)
    assert store.add_version(folder, manifest, files) == store.current_version(folder) == 5


def fail_at_sync(number, fail, monkeypatch):
    calls = itertools.count()
    monkeypatch.setattr(os, "fsync", lambda _: next(calls) == number and fail())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("point", range(10))
def test_a_kill_or_a_full_disk_at_any_write_leaves_the_folder_usable(folder, monkeypatch, point):
    def disk_full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    manifest, files = store.read(folder)
    if (child := os.fork()) == 0:
        try:
            fail_at_sync(point, lambda: os._exit(9), monkeypatch)
            store.add_version(folder, manifest, files)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert store.read(folder)[1] == files

    fail_at_sync(point, disk_full, monkeypatch)
    with pytest.raises(ModelError, match="No space left"):
        store.add_version(folder, manifest, files)
    assert store.read(folder)[1] == files and not (folder / ".staging").exists()
    assert store.add_version(folder, manifest, files) == store.current_version(folder)


@given(steps=st.lists(st.sampled_from(["train", "rollback"]), max_size=10))
def test_a_rollback_undoes_the_last_change_that_still_stands(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("history")
    standing = [add(folder)]
    for step in steps:
        if step == "train":
            standing.append(add(folder))
        elif len(standing) > 1:
            standing.pop()
            assert store.rollback(folder) == standing[-1]
        else:
            with pytest.raises(ModelError, match="no usable version before"):
                store.rollback(folder)
        assert store.current_version(folder) == standing[-1]


@pytest.mark.parametrize("point", range(6))
def test_a_rollback_that_is_stopped_never_leads_back_to_the_bad_version(tmp_path, monkeypatch, point):
    def stop():
        raise KeyboardInterrupt

    _, _, bad = add(tmp_path), add(tmp_path), add(tmp_path)
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        fail_at_sync(point, stop, patch)
        store.rollback(tmp_path)
    current = store.current_version(tmp_path)
    assert store.rollback(tmp_path) == current - 1 != bad


@pytest.mark.parametrize("content", ["", "two", "9\n"])
def test_a_rollback_mends_a_damaged_current(tmp_path, content):
    add(tmp_path), add(tmp_path), add(tmp_path), store.rollback(tmp_path)
    (tmp_path / "current").write_text(content)
    assert store.rollback(tmp_path) == store.current_version(tmp_path) == 2


def test_a_folder_with_no_history_goes_back_in_order_and_past_what_it_had_left(tmp_path):
    add(tmp_path), add(tmp_path), add(tmp_path), store.rollback(tmp_path)
    (tmp_path / "history").unlink()
    assert [add(tmp_path), store.rollback(tmp_path), store.rollback(tmp_path)] == [4, 2, 1]


def test_the_number_of_a_deleted_version_is_not_given_again(tmp_path):
    add(tmp_path), add(tmp_path), store.rollback(tmp_path)
    shutil.rmtree(tmp_path / "v2")
    assert add(tmp_path) == 3


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) & 0o044 for path in (folder / "v1", *(folder / "v1").iterdir())}


def test_a_model_and_its_copy_are_no_more_readable_than_the_data(tmp_path):
    mixed_rows(1000).to_csv(data := tmp_path / "rows.csv", index=False)
    data.chmod(0o600)
    private = FlowDetector("realnvp", layers=1, hidden=8, epochs=1).fit(data).save(tmp_path / "private")
    assert modes(private) == modes(flowgauge.load(private).save(tmp_path / "copy")) == {0}


@pytest.mark.parametrize(
    ("data_modes", "other_group", "wanted"),
    [([0o644], False, 0o044), ([0o640], False, 0o040), ([0o640], True, 0), ([0o644, 0o600], False, 0)],
)
def test_only_those_who_may_read_all_the_data_may_read_the_model(tmp_path, data_modes, other_group, wanted):
    umask = os.umask(0o022)
    try:
        (data := tmp_path / "data").mkdir()
        for index, mode in enumerate(data_modes):
            (data / str(index)).touch(mode)
        readers = Readers.of(data)
        readers = readers._replace(group=os.getgid() + 1) if other_group else readers
        store.add_version(tmp_path / "model", {}, {store.SCRIPT: b""}, readers=readers)
    finally:
        os.umask(umask)
    assert modes(tmp_path / "model") == {wanted}


@pytest.mark.parametrize("name", ["offset_", "false_alarm_rate_"])
def test_a_threshold_set_by_hand_is_not_silently_lost(folder, name):
    detector = flowgauge.load(folder)
    setattr(detector, name, 0.05)
    with pytest.raises(InputError, match="was changed"):
        detector.save(folder)
    assert store.versions(folder) == [1]
