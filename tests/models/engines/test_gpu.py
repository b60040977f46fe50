"""The CUDA path: training, engines and the service give the CPU's results."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import flowgauge
from flowgauge import FlowDetector
from flowgauge.models.families import NAMES
from tests.serving import serve
from tests.tables import mixed_rows, numeric_rows

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("arch", ["auto", *NAMES])
def test_a_model_trained_on_the_gpu_answers_alike_on_both_devices(arch, tmp_path):
    table = mixed_rows(3000)
    folder = (
        FlowDetector(arch, random_state=0, layers=2, hidden=32, epochs=10).fit(table).save(tmp_path / "m")
    )
    gpu, cpu = (flowgauge.load(folder, device=device).model_ for device in ("cuda", "cpu"))
    assert not any(weight.is_cuda for weight in torch.jit.load(folder / "v1" / "flow.pt").parameters())
    assert [gpu.engine(method).name for method in gpu.fast_methods] == ["cuda-graphs"] * 2
    rows = gpu.schema.from_frame(mixed_rows(70_000 if arch == "realnvp" else 3000, seed=1))
    for count in (1, 17, 300, len(rows)):
        np.testing.assert_allclose(
            gpu.evaluate(rows[:count]), cpu.evaluate(rows[:count]), rtol=1e-4, atol=1e-3
        )
    narrow = rows.astype(np.float32)
    np.testing.assert_array_equal(gpu.evaluate(narrow), gpu.evaluate(narrow.astype(np.float64)))
    noise = gpu.noise(500, seed=0)
    same = np.isclose(gpu.sample(noise)[0], cpu.sample(noise)[0], rtol=1e-3, equal_nan=True).all(1)
    assert same.mean() > 0.98
    np.testing.assert_allclose(gpu.encode(rows[:9])[-1], cpu.encode(rows[:9])[-1], rtol=1e-3, atol=1e-3)


def test_sharing_batches_with_the_cpu_changes_no_result(numeric_model):
    shared, gpu = (flowgauge.load(numeric_model, device=device) for device in ("auto", "cuda"))
    assert shared.model_.device.type == "cuda"
    cpu_rows = shared.model_.engine("evaluate").cpu_rows
    for count in (1, cpu_rows + 1, 5000):
        rows = numeric_rows(count)
        np.testing.assert_allclose(shared.log_prob(rows), gpu.log_prob(rows), rtol=1e-4, atol=1e-3)
    assert [len(shared.sample(2**power)) for power in range(13)] == [2**power for power in range(13)]
    assert gpu.model_.engine("evaluate").cpu_rows == 0


@pytest.mark.parametrize("arch", ["auto", "realnvp"])
def test_a_compiled_model_answers_alike(arch, tmp_path, caplog):
    folder = FlowDetector(arch, random_state=0, layers=2, epochs=2).fit(mixed_rows(6000)).save(tmp_path / "m")
    compiled, on_cpu = flowgauge.load(folder, device="cuda").compile(), flowgauge.load(folder, device="cpu")
    rows = mixed_rows(20_000, seed=1)
    np.testing.assert_allclose(compiled.score_samples(rows), on_cpu.score_samples(rows), rtol=1e-4, atol=1e-3)
    assert "failed its check" not in caplog.text


def test_the_hosts_threads_find_infinity_and_rank_scores(numeric_model):
    detector, rows = flowgauge.load(numeric_model, device="cuda"), numeric_rows(200_000)
    scores, calibration = -detector.score_samples(rows), detector.model_.calibration
    higher = calibration.size - calibration.scores.searchsorted(scores)
    np.testing.assert_array_equal(detector.p_value(rows), (1 + higher) / (1 + calibration.size))
    rows[-1, 0] = np.inf
    with pytest.raises(flowgauge.InputError, match="row 200000"):
        detector.p_value(rows)


def test_dropping_a_model_leaves_the_graphs_of_another_whole(numeric_model):
    """Between them, the models record on each of torch's 32 streams several times."""
    kept, rows = flowgauge.load(numeric_model, device="cuda"), numeric_rows(70_000)
    wanted = kept.log_prob(rows)
    for _ in range(12):
        flowgauge.load(numeric_model, device="cuda").log_prob(rows)
        gc.collect()
        torch.cuda.empty_cache()
        np.testing.assert_array_equal(kept.log_prob(rows), wanted)


def test_unseeded_samples_drawn_on_the_gpu_are_fresh_and_follow_the_density():
    detector = FlowDetector("realnvp", random_state=0, epochs=5).fit(numeric_rows(3000))
    first, second, seeded = detector.sample(60_000), detector.sample(60_000), detector.sample(60_000, seed=0)
    assert len(np.unique(np.vstack([first, second]), axis=0)) == 120_000
    np.testing.assert_allclose(np.cov(first.T), np.cov(seeded.T), atol=0.05)


def test_training_repeats_and_reaches_the_cpus_likelihood():
    rows, fresh = mixed_rows(4000), mixed_rows(2000, seed=1)
    state = torch.cuda.get_rng_state()
    first, second, on_cpu = (
        FlowDetector("spline", random_state=0, epochs=20, device=device).fit(rows).log_prob(fresh)
        for device in ("cuda", "cuda", "cpu")
    )
    np.testing.assert_allclose(first, second, atol=1e-3)
    assert first.mean() == pytest.approx(on_cpu.mean(), abs=0.1)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_the_service_answers_many_callers_from_the_gpu_through_a_swap(device, tmp_path):
    rows = numeric_rows(3000)
    detector = FlowDetector("spline", random_state=0, epochs=3).fit(rows)
    folder = detector.save(tmp_path / "m")
    wanted = flowgauge.load(folder, device="cpu").log_prob(rows)

    def ask(start):
        part = slice(start, start + (600 if start % 50 == 0 else 1))
        response = server.client.post("/log_prob", json={"inputs": rows[part].tolist()})
        assert response.status_code == 200, server.log()
        reply = response.json()
        np.testing.assert_allclose(reply["log_prob"], wanted[part], rtol=1e-4, atol=1e-3)
        return reply["model"]

    with serve(folder, workers=2, device=device) as server, ThreadPoolExecutor(32) as pool:
        assert server.client.get("/models").json()["models"][0]["engines"]["evaluate"] == "cuda-graphs"
        assert set(pool.map(ask, range(1000))) == {"m:1"}
        detector.save(folder)
        server.wait_until(lambda: set(pool.map(ask, range(1000))) == {"m:2"})
