"""What must hold on a GPU whatever its speed. Each check raises if it does not."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import flowgauge
from benchmarks.gpu.models import Saved
from flowgauge.models import store
from tests.serving import serve

LEAST_AGREEMENT = 0.98  # rounding may tip a row that lies at the threshold
SWAPS, CALLERS, MOST_GROWTH = 50, 8, 1.1


def verdicts(models: dict[str, Saved], device: str) -> list[list[str]]:
    table = []
    with serve(*(model.folder for model in models.values()), device=device) as server:
        for kind, model in models.items():
            loaded = flowgauge.load(model.folder, device=device)
            wanted = flowgauge.load(model.folder, device="cpu").judge(model.fresh)
            shares = []
            for found in (
                loaded.judge(model.fresh),
                flowgauge.Client(server.url, model=kind).log_prob(model.fresh),
            ):
                np.testing.assert_allclose(
                    found["score"], wanted["score"], rtol=0.02, atol=0.02, err_msg=kind
                )
                shares.append(np.mean(found["is_ood"].to_numpy() == wanted["is_ood"].to_numpy()))
            assert min(shares) >= LEAST_AGREEMENT, kind
            table.append(
                [
                    kind,
                    loaded.model_.engine(loaded.model_.fast_methods[0]).name,
                    *(f"{share:.0%}" for share in shares),
                ]
            )
    return table


def swaps(models: dict[str, Saved], device: str) -> list[str]:
    """The table model goes back and forth between two versions, while the text model is served beside it."""
    table, done, count = models["table"], threading.Event(), SWAPS if device == "cuda" else 14
    flowgauge.load(table.folder, device="cpu").save(table.folder)
    inputs = {
        "table": np.resize(table.fresh, (600, table.fresh.shape[1])).tolist(),
        "text": models["text"].fresh[:4],
    }

    def call(name: str) -> list[int]:
        statuses = []
        while not done.is_set():
            statuses.append(
                server.client.post("/log_prob", json={"model": name, "inputs": inputs[name]}).status_code
            )
        return statuses

    def megabytes() -> float:
        if device == "cpu":
            return sum(worker.memory_info().rss for worker in server.workers()) / 1e6
        free, total = torch.cuda.mem_get_info()
        return (total - free) / 1e6

    used = []
    with (
        serve(table.folder, models["text"].folder, device=device, reload_interval=0.05) as server,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        callers = [pool.submit(call, name) for name in [*inputs] * (CALLERS // 2)]
        try:
            for swap in range(count):
                version = 1 + swap % 2
                store.rollback(table.folder, version)
                server.wait_until(
                    lambda label=f"table:{version}": (
                        server.post("/log_prob", model="table", inputs=inputs["table"][:1])["model"] == label
                    )
                )
                used.append(megabytes())
        finally:
            done.set()
        statuses = [status for caller in callers for status in caller.result()]
    errors = sum(status != 200 for status in statuses)
    assert not errors and used[-1] <= MOST_GROWTH * max(used[:10]), (errors, used)
    return [str(count), f"{len(statuses):,}", str(errors), f"{used[9]:,.0f}", f"{used[-1]:,.0f}"]
