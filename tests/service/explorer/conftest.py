"""The explorer in a real browser. Every number that it shows is compared with the API's."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons

from flowgauge.models.layers.weights import seeded
from tests.service.explorer.browsing import HAS_IMAGES, KEY, MARKUP, train
from tests.serving import PATIENCE, serve
from tests.tables import mixed_rows

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("explorer")


@pytest.fixture(scope="session")
def server(folder, mixed_model, fleet_model):
    if BROWSER is None:
        pytest.skip("there is no Chromium on PATH")
    random = np.random.default_rng(0)
    odd = mixed_rows(1000)[["service", "seconds", "fee"]].replace("http", MARKUP)
    odd["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.uniform(0, 60, 1000), unit="D")
    trips = pd.DataFrame({"start": odd["when"], "load": random.normal(size=(1000, 2)).tolist()})
    trips["end"] = trips.start + pd.to_timedelta(random.integers(300, 900, 1000), unit="s")
    models = [
        train(folder / "trips", trips),
        train(
            folder / "moons",
            pd.DataFrame(make_moons(2000, noise=0.1, random_state=0)[0], columns=["x", "y"]),
            epochs=20,
        ),
        train(folder / "one", random.normal(size=(1000, 1))),
        train(
            folder / "odd", odd.rename(columns={"seconds": MARKUP, "fee": "__proto__"}), context=["service"]
        ),
        train(folder / "wide", random.normal(size=(1000, 768))),
        train(folder / "changing", mixed_rows(1000)),
    ]
    if HAS_IMAGES:
        from transformers import Dinov2Config, Dinov2Model

        config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=28)
        with seeded(0):
            Dinov2Model(config).save_pretrained(folder / "backbone")
        pictures = random.integers(0, 100, (1000, 8, 8), dtype=np.uint8)
        models.append(train(folder / "pictures", pictures, "glow", backbone=str(folder / "backbone")))
    with serve(mixed_model, fleet_model, *models, api_key=KEY) as server:
        yield server


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if BROWSER is None:
        pytest.skip("there is no Chromium on PATH")
    playwright.expect.set_options(timeout=1000 * PATIENCE)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER, args=OFFLINE)


@pytest.fixture
def page(browser, server):
    """A tab. The test fails if its scripts throw, or break the content security policy."""
    with browser.new_context(viewport={"width": 1280, "height": 1000}, base_url=server.url) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
        yield page
        assert not faults
