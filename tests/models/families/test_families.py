"""Every architecture, trained: a true density that its samples follow, and that survives saving."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import flowgauge
from flowgauge import FlowDetector
from flowgauge.models import store
from flowgauge.models.families import NAMES, family
from flowgauge.models.families.base import Architecture
from flowgauge.models.table.module import rebuild

each_family = pytest.mark.parametrize("arch", NAMES)


def small(arch, epochs=8, **parameters):
    return FlowDetector(arch, random_state=0, layers=2, hidden=16, epochs=epochs, **parameters)


@each_family
@pytest.mark.parametrize("columns", [1, 2, 3, 5])
def test_builds_for_any_number_of_columns(arch, columns):
    flow = family(arch).build(Architecture(arch, 2, 8, family(arch).transform), columns, 0)
    noise = torch.randn(50, columns, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        flow.initialise(3 * noise + 1)
        rows, log_prob = flow.sample(noise)
        torch.testing.assert_close(flow.log_prob(rows), log_prob, rtol=1e-3, atol=1e-3)


@each_family
def test_learns_a_bimodal_column(arch):
    random = np.random.default_rng(0)
    rows = (random.normal(size=1500) + random.choice([-4, 4], 1500))[:, None]
    log_prob = (
        small(arch, epochs=150 if arch == "cnf" else 20).fit(rows).log_prob(np.array([[-4.0], [0], [4]]))
    )
    assert log_prob[1] < min(log_prob[0], log_prob[2]) - 1.5


@each_family
def test_mixed_density_sums_to_one_and_samples_follow_it(arch, tmp_path):
    random = np.random.default_rng(0)
    group = random.choice(["a", "b"], 1500, p=[0.3, 0.7])
    first = random.normal(size=1500) + 2 * (group == "a")
    second = np.where(random.random(1500) < 0.3, 0.0, 100 + 10 * (first + random.normal(size=1500)))
    table = pd.DataFrame(
        {"x": np.where(random.random(1500) < 0.2, np.nan, first), "group": group, "y": second}
    )
    trained = small(arch).fit(table)
    detector = flowgauge.load(trained.save(tmp_path / "model"), device="cpu")

    xs, ys = np.linspace(-8, 9, 70), np.linspace(1, 220, 70)
    grid = pd.MultiIndex.from_product([[*xs, np.nan], ["a", "b"], [*ys, 0]], names=table.columns).to_frame(
        False
    )
    mass = np.exp(detector.log_prob(grid))
    mass *= np.where(grid.x.isna(), 1, xs[1] - xs[0]) * np.where(grid.y == 0, 1, ys[1] - ys[0])
    assert mass.sum() == pytest.approx(1, abs=0.01)

    samples = detector.sample(4000, seed=1)
    events = (lambda t: t.x.isna(), lambda t: t.y == 0, lambda t: (t.group == "a") & (t.x > xs[36:38].mean()))
    for event in events:
        assert event(samples).mean() == pytest.approx(mass[event(grid)].sum(), abs=0.03)

    model = detector.model_
    rows, log_prob = model.sample(model.noise(50, seed=2))
    np.testing.assert_allclose(model.evaluate(rows)[0], log_prob, atol=0.02)
    assert model.engine("evaluate").name == "onnxruntime" or arch == "cnf"
    np.testing.assert_allclose(detector.score_samples(table), detector.log_prob(table))

    latent = detector.encode(table[:50])
    assert list(latent.group) == list(table.group[:50]) and (latent.y == 0).equals(table.y[:50] == 0)
    pd.testing.assert_frame_equal(detector.decode(latent), table[:50], atol=0.02)

    manifest, files = store.read(tmp_path / "model")
    rebuilt = rebuild(manifest, safetensors.torch.load(files[store.WEIGHTS]))
    np.testing.assert_allclose(
        rebuilt.log_prob(torch.tensor(rows)).detach(), model.evaluate(rows)[0], atol=1e-3
    )
    assert ("integration_error" in manifest["density"]) == (arch == "cnf")


@pytest.mark.parametrize("arch", ["maf", "iaf"])
def test_autoregressive_families_take_splines(arch):
    rows = np.random.default_rng(0).uniform(size=(1200, 2))
    affine, spline = (small(arch, 30, transform_type=kind).fit(rows) for kind in ("affine", "spline"))
    assert spline.log_prob(rows).mean() > affine.log_prob(rows).mean() + 0.1


def test_a_context_says_what_is_normal_for_it(tmp_path):
    random = np.random.default_rng(0)
    sensor, hour = random.choice(["oven", "fridge"], 2000), random.uniform(0, 10, 2000)
    reading = np.where(sensor == "oven", 30, 4) + hour + random.normal(size=2000)
    table = pd.DataFrame({"sensor": sensor, "reading": reading, "hour": hour})
    detector = flowgauge.load(
        small("realnvp", 80, context=["sensor", "hour"]).fit(table).save(tmp_path / "m")
    )

    rows = pd.DataFrame({"sensor": ["oven", "fridge", "kiln"], "reading": 35.0, "hour": 5.0})
    assert list(detector.predict(rows)) == [1, -1, -1]
    readings = np.linspace(-60, 100, 3201)
    density = np.exp(detector.log_prob(pd.DataFrame({"sensor": "fridge", "reading": readings, "hour": 2.0})))
    assert np.trapezoid(density, readings) == pytest.approx(1, abs=0.01)
    samples = detector.sample(500, seed=0, context={"sensor": "oven", "hour": 8})
    assert set(samples.sensor) == {"oven"} and samples.reading.median() == pytest.approx(38, abs=1.5)
    with pytest.raises(flowgauge.InputError, match="needs a context"):
        detector.sample(1)
