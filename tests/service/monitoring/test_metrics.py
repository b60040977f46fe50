"""/metrics equals what clients saw, whichever worker is asked."""

import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowgauge.service.monitoring.metrics import P_VALUES, Exporter, Histogram, RequestMetrics
from flowgauge.service.monitoring.shared_metrics import SharedMetrics


def snapshot(server):
    return Counter(
        {(sample.name, *sorted(sample.labels.items())): sample.value for sample in server.samples()}
    )


def total(counts, name, **labels):
    wanted = set(labels.items())
    return sum(value for key, value in counts.items() if key[0] == f"flowgauge_{name}" and wanted <= set(key))


def test_counts_equal_what_concurrent_clients_saw(server, rows):
    def send(index):
        inputs = rows[index : index + 1 + index % 4].tolist() + [["text"] * 4] * (index % 7 == 0)
        with httpx.Client(headers=server.client.headers, trust_env=False, verify=False, timeout=60) as client:
            return client.post(f"{server.url}/log_prob", json={"model": "numeric", "inputs": inputs})

    before = snapshot(server)
    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(send, range(210)))
    change = snapshot(server) - before

    assert [response.status_code for response in responses] == [200 if i % 7 else 400 for i in range(210)]
    replies = [response.json() for response in responses if response.status_code == 200]
    p_values = [p for reply in replies for p in reply["p_value"]]
    assert total(change, "requests_total", model="numeric", endpoint="log_prob", status="200") == 180
    assert total(change, "requests_total", status="400") == 30
    assert total(change, "requests_total") == 210
    assert total(change, "request_duration_seconds_count") == 180
    assert total(change, "rows_total") == total(change, "batch_rows_sum") == len(p_values)
    assert total(change, "ood_rows_total") == sum(sum(reply["is_ood"]) for reply in replies)
    assert total(change, "p_value_bucket", le="0.1") == sum(p <= 0.1 for p in p_values)
    assert total(change, "p_value_sum") == pytest.approx(sum(p_values))
    assert server.metric("flowgauge_queued_rows") == 0


def test_only_answers_and_timeouts_are_timed(tmp_path):
    shared = SharedMetrics(tmp_path)
    metrics = RequestMetrics(shared)
    for status in (200, 400, 401, 413, 499, 500, 503, 504):
        metrics.record("m", "log_prob", status, seconds=status)
    assert 'flowgauge_request_duration_seconds_sum{endpoint="log_prob",model="m"} 704.0' in (
        Exporter(tmp_path).render().decode()
    )


def test_missing_and_unseen_values_are_counted_by_column(server, mixed, records):
    column = next(column.name for column in mixed.schema.columns if column.kind == "category")
    before = snapshot(server)
    server.post(
        "/log_prob", model="mixed", inputs=[records[0] | {column: cell} for cell in ("new", "odd", None)]
    )
    change = snapshot(server) - before
    assert total(change, "unseen_values_total", model="mixed", column=column) == 2
    assert total(change, "missing_values_total", model="mixed", column=column) == 1


def test_made_up_rows_can_stay_out_of_the_monitoring(server):
    before = snapshot(server)
    fields = {"model": "numeric", "inputs": [[555.5] * 4]}
    response = server.client.post("/log_prob", json=fields, headers={"x-flowgauge-monitor": "off"})
    assert response.json()["is_ood"] == [True]
    change = snapshot(server) - before
    assert total(change, "rows_total") == total(change, "p_value_count") == 0
    assert total(change, "requests_total", endpoint="other") == 1
    assert not any("[555.5," in path.read_text() for path in server.flagged_folder.iterdir())


def test_no_model_call_exceeds_the_row_limit(server, rows):
    server.post("/log_prob", model="numeric", inputs=rows[:5000].tolist())
    server.post("/sample", model="numeric", n=5000)
    assert server.metric("flowgauge_batch_rows_bucket", le="512.0") == server.metric(
        "flowgauge_batch_rows_count"
    )


def test_requests_cannot_add_series(server):
    def send(index):
        server.client.get(f"/path-{index}")
        server.client.get(f"/v2/models/model-{index}")
        server.client.post("/log_prob", json={"model": f"model-{index}", "inputs": []})

    send(0)
    before = set(snapshot(server))
    for index in range(1, 5):
        send(index)
    assert set(snapshot(server)) == before


def test_gauges_describe_the_models_and_workers(server, numeric):
    now = snapshot(server)
    assert total(now, "workers") == 2
    assert total(now, "resident_memory_bytes") > 10**8
    assert total(now, "model_version", model="numeric") == 1
    assert total(now, "expected_ood_ratio", model="numeric") == numeric.calibration.false_alarm_rate
    assert total(now, "expected_p_value_ratio", model="numeric", le="0.5") == pytest.approx(0.5, abs=0.02)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_prometheus_can_read_them(server):
    text = server.client.get("/metrics").text
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    # The expected shares carry `le` on purpose, so that they join with the histogram's buckets.
    assert [line for line in result.stderr.splitlines() if '"le" label' not in line] == []


@given(st.lists(st.sampled_from(P_VALUES) | st.floats(0, 2), min_size=1, max_size=50))
def test_a_batch_fills_a_histogram_as_its_values_do_one_by_one(tmp_path_factory, values):
    shared = SharedMetrics(tmp_path_factory.mktemp("shared"))
    together, singly = (Histogram(shared, "p_value", {"model": name}) for name in "ab")
    together.observe_all(np.array(values))
    for value in values:
        singly.observe(value)
    found, wanted = (shared.cells("p_value", [{"model": name}], len(P_VALUES) + 2) for name in "ab")
    assert list(found) == pytest.approx(list(wanted)) and sum(found[:-1]) == len(values)
