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
from flowgauge.models.store.permissions import Readers
from flowgauge.models.table.column import Column
from flowgauge.models.table.reading.notation import Notation
from flowgauge.models.table.schema import TableSchema
from tests.tables import mixed_rows


@pytest.fixture
def folder(numeric_model, tmp_path):
    return shutil.copytree(numeric_model, tmp_path / "model")


def table(names="ab", source=None, kinds=None, context="", named=True, samples=True, **notation):
    columns = [
        Column(name, (kinds or {}).get(name, "number"), name in context, notation=Notation(**notation))
        for name in names
    ]
    schema = TableSchema(columns, list(source or names), named)
    return {"schema": schema.to_manifest(), "density": {"noise_width": int(samples)}}


def add(folder, manifest=None, candidate=False):
    return store.add_version(
        folder, manifest or table(), {store.SCRIPT: b"a tiny version"}, candidate=candidate
    )


def roles(folder):
    return store.current_if_any(folder), store.candidate_version(folder)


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


OPERATIONS = {  # on a folder where 1 to 4 have been current, and 5 is the candidate
    "candidate": (lambda folder: add(folder, candidate=True), (4, 6)),
    "another table": (lambda folder: add(folder, table("xy")), (4, 6)),
    "promote": (store.promote, (5, None)),
    "rollback": (lambda folder: store.rollback(folder, to=2), (2, 5)),
    "prune": (lambda folder: store.prune(folder, 0), (4, 5)),
}


def killed_at(point, operation, folder):
    """Whether a process that runs the operation got as far as its write number `point`, where it dies."""
    if (child := os.fork()) == 0:
        try:
            calls = itertools.count()
            for name in ("fsync", "unlink"):
                real = getattr(os, name)
                setattr(
                    os,
                    name,
                    lambda *a, real=real, **k: os._exit(9) if next(calls) == point else real(*a, **k),
                )
            operation(folder)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_kill_leaves_an_operation_done_or_not_done(tmp_path, name):
    operation, after = OPERATIONS[name]
    for number in range(1, 6):
        add(tmp_path / "start", candidate=number == 5)
    for point in itertools.count():
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(point))
        if not killed_at(point, operation, folder):
            break
        current, candidate = roles(folder)
        assert (current, candidate) in [(4, 5), after]
        assert all(store.verify(folder, version) for version in store.versions(folder))
        assert store.rollback(folder) == current - 1 and store.candidate_version(folder) == candidate
        store.prune(folder, 0)
        assert not (folder / ".deleting").exists()
    assert point > 3 and roles(folder) == after


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("first", ["nothing", "candidate", "unnamed version"])
def test_a_candidate_is_never_taken_for_the_current_version(tmp_path, first):
    for point in itertools.count():
        (folder := tmp_path / str(point)).mkdir()
        if first != "nothing":
            add(folder, candidate=first == "candidate")
        if first == "unnamed version":
            (folder / "current").unlink(), (folder / "history").unlink()
        killed = killed_at(point, lambda folder: add(folder, candidate=True), folder)
        assert store.current_if_any(folder) == (1 if first == "unnamed version" else None)
        if not killed:
            break
    for name in ("current", "history"):
        (folder / name).unlink(missing_ok=True)
        assert store.current_if_any(folder) != store.candidate_version(folder) is not None
    assert store.promote(folder) == store.current_version(folder) == store.versions(folder)[-1]


@given(steps=st.lists(st.sampled_from(["train", "candidate", "promote", "rollback", "prune"]), max_size=12))
def test_pruning_keeps_what_is_needed_and_the_history_tells_all(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("loop")
    standing, candidate, told = [add(folder)], None, ["train"]
    for step in steps:
        if step == "train":
            standing.append(add(folder))
        elif step == "candidate":
            candidate = add(folder, candidate=True)
        elif step == "promote" and candidate:
            assert store.promote(folder) == candidate
            standing, candidate = [*standing, candidate], None
        elif step == "rollback" and len(standing) > 1:
            standing.pop()
            store.rollback(folder)
        elif step == "prune":
            newest = store.versions(folder)[-1]
            told += ["prune"] * len(store.prune(folder, 1))
            assert set(store.versions(folder)) == {newest, *standing[-2:], candidate} - {None}
            standing = [version for version in standing if version in store.versions(folder)]
            continue
        else:
            continue
        told.append(step)
        assert roles(folder) == (standing[-1], candidate)
    assert [change.action for change in store.read_history(folder)] == told


@pytest.mark.parametrize(
    ("current", "new", "reason"),
    [
        (table(), table("abc"), "needs 'c'"),
        (table("ab", "abc"), table("abc"), "needs 'c'"),
        (table(), table("ba"), "other positions"),
        (table("abc"), table("ab"), "other positions"),
        (table("ab", "abc"), table("ab", "cab"), "other positions"),
        (table("ab", "abc", named=False), table(named=False), "other positions"),
        (table(), table(kinds={"b": "category"}), "'b' as a category, not a number"),
        (table(), table(context="a"), "samples given 'a', not no context"),
        (table(), table(samples=False), "cannot sample"),
        (
            table(),
            table() | {"schema": {"kind": "image", "size": [8, 8], "grey": True, "white": 1}},
            "kind is image",
        ),
        (table(unit="ms"), table(unit="s"), "with the unit 'ms'"),
        (table(decimal_mark=","), table(decimal_mark="."), "with a decimal comma"),
        (table(date_order="day"), table(date_order="month"), "with the day first"),
        (table(), table("AB", unit="$"), None),
        (table("abc"), table("ac", "abc"), None),
        (table("ab", "abc"), table("ab", "abcd"), None),
        (table(kinds={"a": "date"}), table(kinds={"a": "weekday"}), None),
    ],
)
def test_a_version_that_could_not_answer_todays_requests_needs_force(tmp_path, current, new, reason):
    add(tmp_path, current), add(tmp_path, new)
    assert roles(tmp_path) == ((1, 2) if reason else (2, None))
    if reason:
        for attempt in (store.promote, store.rollback):
            with pytest.raises(ModelError, match=f"{reason}.*--force"):
                attempt(tmp_path, 2)
        assert [store.promote(tmp_path, force=True), store.rollback(tmp_path)] == [2, 1]


def test_saving_another_table_says_why_it_is_a_candidate(folder, mixed_model):
    with pytest.warns(UserWarning, match="saved as a candidate.*needs.*promote .*:2 --force"):
        flowgauge.load(mixed_model).save(folder)
    assert roles(folder) == (1, 2)


def test_only_a_whole_version_becomes_current(tmp_path):
    add(tmp_path)
    with pytest.raises(ModelError, match="has no candidate"):
        store.promote(tmp_path)
    with pytest.raises(ModelError, match="has no version 7; it has 1"):
        store.rollback(tmp_path, to=7)
    (store.version_path(tmp_path, add(tmp_path, candidate=True)) / store.SCRIPT).write_bytes(b"")
    with pytest.raises(ModelError, match="damaged"):
        store.promote(tmp_path, force=True)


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
        store.add_version(tmp_path / "model", table(), {store.SCRIPT: b""}, readers=readers)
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
