import os
from pathlib import Path

import pytest

# One thread a process: the tests run side by side, and start servers of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from hypothesis import settings

from flowgauge import FlowDetector
from tests.series import fleet
from tests.tables import mixed_rows, numeric_rows

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests share a worker, and so do all of the explorer's, whose server is slow to set up."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return "explorer" if "/explorer/" in nodeid else super()._split_scope(nodeid)

    return Scheduling(config, log)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("FLOWGAUGE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the evaluation data is absent; FLOWGAUGE_TEST_DATA names its folder")
    return folder


@pytest.fixture(scope="session")
def numeric_model(tmp_path_factory):
    detector = FlowDetector("realnvp", random_state=0, layers=2, hidden=16, epochs=60).fit(numeric_rows(2000))
    return detector.save(tmp_path_factory.mktemp("models") / "numeric")


@pytest.fixture(scope="session")
def mixed_table():
    return mixed_rows(3000)


@pytest.fixture(scope="session")
def mixed_model(tmp_path_factory, mixed_table):
    detector = FlowDetector(random_state=0, layers=2, hidden=32, epochs=30).fit(mixed_table)
    return detector.save(tmp_path_factory.mktemp("models") / "mixed")


@pytest.fixture(scope="session")
def fleet_model(tmp_path_factory):
    """A time series of two machines, one of them 30 degrees warmer."""
    options = {"time": "time", "series": "machine", "layers": 1, "hidden": 16, "epochs": 3}
    detector = FlowDetector(random_state=0, **options).fit(fleet(1500, {"a": 0, "b": 30}))
    return detector.save(tmp_path_factory.mktemp("models") / "fleet")


@pytest.fixture(scope="session")
def defects_model(tmp_path_factory):
    from tests.pictures import panels, tiny_patch_backbone

    home = tmp_path_factory.mktemp("models")
    options = {"backbone": tiny_patch_backbone(home), "image_size": 56, "layers": 1, "hidden": 8, "epochs": 1}
    return FlowDetector("auto", 0.05, 0, kind="defects", **options).fit(panels(200)).save(home / "panels")
