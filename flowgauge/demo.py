"""The demo: train on data that scikit-learn ships, serve it, and ask about normal and unusual rows."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, make_moons

from flowgauge.detector import FlowDetector
from flowgauge.models.errors import FlowgaugeError

SHOWN = 5
START_SECONDS = 180


def tumours() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Benign and malignant tumours (Wolberg, Street and Mangasarian), by their ten mean measurements."""
    data = load_breast_cancer(as_frame=True)
    table = data.data.filter(like="mean ").rename(columns=lambda name: name[5:].replace(" ", "_"))
    return table[data.target == 1], table[data.target == 0]


def write_example(path: Path | str) -> None:
    """Write a CSV file of real normal rows to try things on."""
    tumours()[0].to_csv(path, index=False)


def write_sensor_example(normal: Path | str, later: Path | str) -> None:
    """Write a made-up pump's readings: two normal weeks, then a day on which its pressure sticks."""
    times = pd.date_range("2025-03-01", "2025-03-16", freq="5min", inclusive="left")
    noise = np.random.default_rng(0).normal(size=(3, len(times)))
    flow = 50 - 15 * np.cos(2 * np.pi * (times.hour + times.minute / 60).to_numpy() / 24) + noise[0]
    readings = {"flow": flow, "pressure": 6 - flow / 25 + noise[1] / 20, "temperature": 60 + noise[2] / 2}
    rows = pd.DataFrame(readings, times.rename("time")).round(2)
    rows.loc["2025-03-15 11:00":"2025-03-15 14:00", "pressure"] = rows.loc["2025-03-15 11:00", "pressure"]
    rows.loc[:"2025-03-14"].to_csv(normal)
    rows.loc["2025-03-15":].to_csv(later)


def run_demo(folder: Path, port: int, wait: bool) -> None:
    benign, malignant = tumours()
    print(f"Training on {len(benign) - SHOWN} benign tumours, and on two moons to look at ...", flush=True)
    moons = pd.DataFrame(make_moons(5000, noise=0.08, random_state=0)[0], columns=["x", "y"])
    models = [
        FlowDetector(random_state=0, verbose=True).fit(benign[:-SHOWN]).save(folder / "tumours"),
        FlowDetector("spline", random_state=0, verbose=True).fit(moons).save(folder / "moons"),
    ]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-P", "-m", "flowgauge", "serve", *map(str, models), "--port", str(port)]
    with (
        subprocess.Popen(command) as server,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
    ):
        try:
            _wait_until_ready(server, client)
            _show_verdicts(client, "Benign tumours that it has not seen", benign[-SHOWN:])
            _show_verdicts(client, "Malignant tumours", malignant[:SHOWN])
            body = shlex.quote(json.dumps(_request(malignant[:1])))
            print(f"\nTry it:\n  curl {url}/log_prob -H 'Content-Type: application/json' -d {body}")
            print(f"Look at it:\n  {url}/explorer?model=moons")
            if wait:
                print("\nServing until Ctrl-C.", flush=True)
                server.wait()
            else:
                print(f"\nTo serve again:\n  {shlex.join(command[3:])}")
        except KeyboardInterrupt:
            pass
        finally:
            server.terminate()


def _wait_until_ready(server: subprocess.Popen[bytes], client: httpx.Client) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            if "tumours" in client.get("/models").text:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.2)
    raise FlowgaugeError("the demo's server did not start; if the port is taken, choose another with --port")


def _request(rows: pd.DataFrame) -> dict[str, Any]:
    return {"model": "tumours", "inputs": rows.to_dict("records")}


def _show_verdicts(client: httpx.Client, title: str, rows: pd.DataFrame) -> None:
    reply = client.post("/explain", json=_request(rows)).raise_for_status().json()
    print(f"\n{title}:")
    for p_value, is_ood, reasons in zip(reply["p_value"], reply["is_ood"], reply["reasons"], strict=True):
        why = "{column} is {value:g}, where about {expected:.3g} would fit".format_map(reasons[0])
        print(f"  p = {p_value:.3f}  " + (f"UNUSUAL: {why}" if is_ood else "normal"))
