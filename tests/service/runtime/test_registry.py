"""A worker knows a version by its content, not by its number."""

import asyncio
import shutil

import pytest

from flowgauge import ModelError
from flowgauge.models import store
from flowgauge.service.http.calls import HttpError
from flowgauge.service.settings import read_settings
from flowgauge.service.worker import Worker


@pytest.fixture
def folder(folders, tmp_path):
    return shutil.copytree(folders["numeric"], tmp_path / "model")


def start(folder):
    return Worker(read_settings(models=[folder], device="cpu"), folder.parent).registry


def test_a_folder_that_is_deleted_and_trained_again_is_served_anew(folders, folder):
    registry = start(folder)
    old = registry.pick(None).model.describe()
    pinned = f"model:1@{old['checksum']}"
    assert registry.pick(pinned).label == "model:1"
    shutil.rmtree(folder)
    asyncio.run(registry.refresh())
    shutil.copytree(folders["mixed"], folder)
    asyncio.run(registry.refresh())
    new = registry.pick("model:1").model.describe()
    assert new["checksum"] != old["checksum"] and new["schema"]["columns"][1]["name"] == "service"
    with pytest.raises(HttpError, match="is not served"):
        registry.pick(pinned)


def test_a_replacement_worker_takes_no_other_model_for_the_last_good_one(folders, folder):
    start(folder)
    shutil.rmtree(folder)
    shutil.copytree(folders["mixed"], folder)
    (folder / store.CURRENT).write_text("2")
    with pytest.raises(ModelError, match="damaged"):
        start(folder)
