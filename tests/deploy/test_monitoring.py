"""A real Prometheus and Alertmanager, with the shipped files and shorter durations, watch a real service."""

import contextlib
import json
import math
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import yaml

from flowgauge.models import store
from tests.deploy.files import DASHBOARDS, DEPLOY, program, read_yaml, run
from tests.serving import free_port, serve
from tests.tables import mixed_rows

MINUTE = 0.5  # seconds
SCRAPE_INTERVAL = "500ms"
DATA_ALERTS = {"FlowgaugeOodRateHigh", "FlowgaugeDrift", "FlowgaugeColumnDrift"}


def shorten(text):
    """Scale windows and `for`. The durations in the names of recorded series stay."""
    return re.sub(
        r"(\[|for: )(\d+)m\b", lambda match: f"{match[1]}{int(match[2]) * MINUTE * 1000:.0f}ms", text
    )


@contextlib.contextmanager
def webhook():
    """Its URL, and the alerts that it has been sent."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["content-length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", alerts
        finally:
            server.shutdown()


@contextlib.contextmanager
def alertmanager(folder, webhook_url):
    """Its address. The file's own example of a webhook is switched on."""
    text = (DEPLOY / "alertmanager/alertmanager.yml").read_text()
    config = yaml.safe_load(re.sub(r"# (webhook_configs|  - url)", r"\1", text))
    config["receivers"][0]["webhook_configs"][0]["url"] = webhook_url
    config["route"] |= {"group_wait": "100ms", "group_interval": "1s"}
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", f"--web.listen-address={address}"]
    command = [program("prometheus-alertmanager"), *flags, "--cluster.listen-address=", "--log.level=warn"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield address
        finally:
            process.kill()


@contextlib.contextmanager
def prometheus(folder, service_port, key_file, alertmanager_address):
    config = read_yaml("prometheus/prometheus.yml")
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager_address]
    config["global"] = dict.fromkeys(config["global"], SCRAPE_INTERVAL)
    (job,) = config["scrape_configs"]
    job["authorization"]["credentials_file"] = str(key_file)
    job["static_configs"][0]["targets"] = [f"127.0.0.1:{service_port}"]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    for name in config["rule_files"]:
        (folder / name).write_text(shorten((DEPLOY / "prometheus" / name).read_text()))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with (
        subprocess.Popen([program("prometheus"), *flags, "--log.level=warn"], cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
    ):
        try:
            yield client
        finally:
            process.kill()


class Watched:
    """The service, its Prometheus, and traffic that flows while a test waits."""

    def __init__(self, server, client, notified):
        self.server, self.client, self.notified = server, client, notified

    def query(self, expression):
        response = self.client.get("/api/v1/query", params={"query": expression})
        assert response.status_code == 200, f"{expression}: {response.text}"
        return [
            found for found in response.json()["data"]["result"] if math.isfinite(float(found["value"][1]))
        ]

    def alerts(self, selector):
        return {found["metric"]["alertname"] for found in self.query(selector)}

    def send_until(self, condition, change=None):
        """Every request holds the same rows, so a window's shares do not depend on which it catches."""
        rows = mixed_rows(500, seed=1000)
        if change:
            change(rows)
        inputs = rows.astype(object).where(rows.notna(), None).to_dict("records")

        def send_and_check():
            self.server.post("/log_prob", inputs=inputs)
            time.sleep(0.1)
            return condition()

        self.server.wait_until(send_and_check)


@pytest.fixture(scope="module")
def watched(mixed_model, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    model = shutil.copytree(mixed_model, folder / "mixed")
    store.add_version(model, *store.read(model), candidate=True)
    run(sys.executable, DEPLOY / "compose/make_secrets.py", folder / "key")
    with (
        webhook() as (url, notified),
        alertmanager(folder, url) as address,
        prometheus(folder, port, folder / "key", address) as client,
        serve(model, port=port, api_key_file=folder / "key") as server,
    ):
        server.wait_until(lambda: client.get("/-/ready").status_code == 200)
        yield Watched(server, client, notified)


def test_the_shipped_configuration_is_valid():
    run(program("promtool"), "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")


def test_alerts_fire_after_a_shift_and_not_before(watched):
    assert httpx.get(f"{watched.server.url}/metrics", trust_env=False).status_code == 401
    # From the first request on, until the longest window is about full.
    watched.send_until(lambda: watched.query("count_over_time(model:flowgauge_drift_limit:30m[1h]) >= 30"))
    assert watched.query("count_over_time(model:flowgauge_ood_ratio_limit:15m[1h])")
    assert not watched.alerts("last_over_time(ALERTS[1h])") & DATA_ALERTS  # not even pending

    assert watched.query("column:flowgauge_tail_ratio_limit:15m")

    def change_a_unit(rows):
        rows.loc[:34, "seconds"] *= 1000  # in 7% of the rows

    def named():
        return {alert["labels"]["column"] for alert in watched.notified if "column" in alert["labels"]}

    watched.send_until(named, change_a_unit)
    assert named() == {"seconds"}
    (panel,) = [panel for panel in DASHBOARDS["model.json"]["panels"] if panel["title"] == "Columns by drift"]
    ranking = watched.query(panel["targets"][0]["expr"].replace("$model", "mixed"))
    assert ranking[0]["metric"]["column"] == "seconds"

    def shift(rows):
        rows.loc[:299, "seconds"] += 3
        rows.loc[:99, "service"] = "gopher"

    watched.send_until(lambda: watched.alerts('ALERTS{alertstate="firing"}') >= DATA_ALERTS, shift)


def test_refused_requests_reach_the_webhook(watched):
    def refuse_and_check():
        assert watched.server.client.post("/log_prob", json={"inputs": [{"other": 1}]}).status_code == 400
        return any(alert["labels"]["alertname"] == "FlowgaugeRefusals" for alert in watched.notified)

    watched.send_until(refuse_and_check)


def test_every_dashboard_query_returns_data(watched):
    panels = [panel for dashboard in DASHBOARDS.values() for panel in dashboard["panels"]]
    queries = {shorten(target["expr"]) for panel in panels for target in panel["targets"]}
    empty = {query.replace("$model", "mixed").replace("$__rate_interval", "10s") for query in queries}
    assert len(empty) > 25

    def all_have_answered():
        empty.difference_update([query for query in empty if watched.query(query)])
        return not empty

    try:
        watched.send_until(all_have_answered)
    finally:
        assert not empty

    for dashboard in DASHBOARDS.values():
        (variable,) = [entry for entry in dashboard["templating"]["list"] if entry["name"] == "model"]
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        values = watched.client.get(f"/api/v1/label/{label}/values", params={"match[]": metric})
        assert values.json()["data"] == ["mixed"]


def test_the_health_check_follows_the_service(watched):
    def exit_status(port):
        command = [sys.executable, DEPLOY / "compose/check_health.py"]
        return subprocess.run(command, env={"FLOWGAUGE_PORT": str(port)}, capture_output=True).returncode

    assert exit_status(watched.server.port) == 0
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert exit_status(not_listening.getsockname()[1]) == 1
