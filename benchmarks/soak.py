"""A bounded soak of a real server on loopback: `python -m benchmarks.soak`. Exits 1 if a check fails.

Mixed requests, 5% of them malformed, through rounds of candidate, shadow, promote, rollback and prune, with
each change to the folder killed part-way; then 5x overload; then a killed worker.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

import flowgauge
from benchmarks.killed_changes import KilledChanges
from flowgauge.models import store
from flowgauge.models.model import Model
from flowgauge.service.api.bodies.binary_bodies import ARROW, write_arrow
from tests.serving import Server, serve

WORKERS, CLIENTS = 2, 64
MALFORMED_SHARE = 0.05
WARM_UP_SHARE = 0.2
OVERLOAD_FACTOR, OVERLOAD_SECONDS, OVERLOAD_ROWS = 5, 10, 4000
MAX_OVERLOAD_CONNECTIONS = 800


def wire(path: str, body: Any, content_type: bytes = b"application/json") -> bytes:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = b"POST %b HTTP/1.1\r\nhost: soak\r\naccept: application/json\r\ncontent-type: %b\r\n"
    return head % (path.encode(), content_type) + b"content-length: %d\r\n\r\n%b" % (len(content), content)


class Connection:
    """As little HTTP as will do, since a full client would be far slower than the server."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def send(self, request: bytes) -> tuple[int, bytes, bytes]:
        """The status, the head and the body."""
        self._streams = reader, writer = self._streams or await asyncio.open_connection(
            "127.0.0.1", self._port
        )
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
        return int(head[9:12]), head, await reader.readexactly(length)

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()


@dataclass
class Case:
    request: bytes
    status: int = 200
    log_prob: list[list[float]] = field(default_factory=list)  # by each of the trained models
    ids: list[str] | None = None
    asks_for_candidate: bool = False


def make_table(count: int, seed: int, shift: float = 0) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(generator.normal(shift, size=(count, 8)).cumsum(1)).add_prefix("sensor_")
    return table.assign(site=generator.choice(["north", "south", "east"], count))


def make_cases(models: list[Model]) -> tuple[list[Case], list[Case]]:
    good = []
    for seed, count in enumerate([1] * 160 + [2, 3, 5, 8, 16] * 4 + [100, 300]):
        table = make_table(count, 100 + seed)
        answers = [model.evaluate(model.schema.from_frame(table))[0].tolist() for model in models]
        if seed % 60 == 0:
            request = wire("/log_prob", write_arrow(dict(table.items())), ARROW)
        else:
            request = wire(
                "/log_prob", {"inputs": table.to_dict("records") if seed % 2 else table.values.tolist()}
            )
        good.append(Case(request, 200, answers))
    for seed in range(10):
        table, ids = make_table(2, 400 + seed), [f"{seed}-a", f"{seed}-b"]
        answers = [model.evaluate(model.schema.from_frame(table))[0].tolist() for model in models]
        body = {
            "inputs": table.to_dict("records"),
            "ids": ids,
            "model": "soak:candidate" if seed < 2 else None,
        }
        good.append(Case(wire("/log_prob", body), 200, answers, ids, asks_for_candidate=seed < 2))
    for seed in range(18):
        answers = [model.sample(model.noise(3, seed))[1].tolist() for model in models]
        good.append(Case(wire("/sample", {"n": 3, "seed": seed}), 200, answers))
    row = make_table(1, 0).to_dict("records")[0]
    bad_rows = [[1.0, 2.0], row | {"sensor_1": "high"}, row | {"sensor_2": float("inf")}, {"sensor": 1}, 7]
    bad = [Case(wire("/log_prob", {"inputs": [row, bad_row]}), 400) for bad_row in bad_rows]
    bad += [Case(wire("/log_prob", body), 400) for body in (b'{"inputs": [[1, 2', b"[" * 5000)]
    bad += [Case(wire("/sample", {"n": 10**9}), 413), Case(wire("/nowhere", {}), 404)]
    return good, bad


class Soak:
    def __init__(self, server: Server, trained: list[Path], requests: int, rounds: int) -> None:
        """The first of `trained` is served. The others take turns as its candidate."""
        self.server, self.folder, self.requests, self.rounds = server, trained[0], requests, rounds
        self.good, self.bad = make_cases([Model.load(folder, device="cpu") for folder in trained])
        self.contents = [store.read(folder) for folder in trained]
        self.sources = {1: 0}  # for each version, which of the trained models it is
        self.changes = KilledChanges()
        self.statuses: Counter[int] = Counter()
        self.sent = self.wrong = self.rows = self.flagged = 0
        self.versions: set[int] = set()  # that have answered as the current one
        self.memory: list[float] = []
        self.is_swapping = True
        self.results: list[tuple[str, str, bool]] = []

    async def client(self, seed: int) -> None:
        connection, choice = Connection(self.server.port), random.Random(seed)
        while self.sent < self.requests or self.is_swapping:
            self.sent += 1
            case = choice.choice(self.bad if choice.random() < MALFORMED_SHARE else self.good)
            status, _, body = await connection.send(case.request)
            self.statuses[status] += 1
            if case.asks_for_candidate and status == 404:  # there is none at the moment
                continue
            self.wrong += status != case.status or (
                status == 200 and not self.is_right(case, orjson.loads(body))
            )
        connection.close()

    def is_right(self, case: Case, reply: dict) -> bool:
        version = int(reply["model"].rpartition(":")[2])
        if not case.asks_for_candidate:
            self.versions.add(version)
            self.rows += len(reply.get("is_ood", ()))
            self.flagged += sum(reply.get("is_ood", ()))
        if reply.get("ids") != case.ids or (case.asks_for_candidate and version == 1):
            return False
        found, wanted = reply["log_prob"], case.log_prob[self.sources[version]]
        pairs = zip(found, wanted, strict=False)
        return len(found) == len(wanted) and all(abs(a - b) <= 1e-3 * (1 + abs(b)) for a, b in pairs)

    def run_rounds(self) -> None:
        """Spread over the requests."""
        try:
            for done in range(self.rounds):
                due = (done + 1) * self.requests // (self.rounds + 1)
                self.server.wait_until(lambda due=due: self.sent >= due)
                self.memory.append(self.server.metric("flowgauge_resident_memory_bytes"))
                self.run_round(source=1 + done % (len(self.contents) - 1))
        finally:
            self.is_swapping = False

    def run_round(self, source: int) -> None:
        """Each change is killed first, and then made again if it had not yet taken effect."""
        server, folder, attempt = self.server, self.folder, self.changes.attempt

        def wait_for(gauge: str, value: int | None) -> None:
            server.wait_until(lambda: server.metric(f"flowgauge_{gauge}") == value)

        newest = max(store.versions(folder))
        self.sources |= dict.fromkeys((newest + 1, newest + 2), source)  # a killed try may use up a number
        attempt(store.add_version, folder, *self.contents[source], candidate=True)
        assert store.current_version(folder) == 1
        version = store.candidate_version(folder) or store.add_version(
            folder, *self.contents[source], candidate=True
        )
        wait_for("candidate_version", version)
        before = server.metric("flowgauge_shadow_rows_total")
        server.wait_until(lambda: server.metric("flowgauge_shadow_rows_total") > before)

        attempt(store.promote, folder)
        if store.current_version(folder) != version:
            store.promote(folder)
        wait_for("model_version", version)
        server.wait_until(lambda: version in self.versions)

        attempt(store.rollback, folder)
        if store.current_version(folder) != 1:
            store.rollback(folder)
        wait_for("model_version", 1)

        attempt(store.prune, folder, 1)
        store.prune(folder, 1)
        assert store.versions(folder) == [1, version] and store.candidate_version(folder) is None

    async def mixed_traffic(self) -> None:
        await asyncio.gather(asyncio.to_thread(self.run_rounds), *map(self.client, range(CLIENTS)))
        server, statuses = self.server, dict(sorted(self.statuses.items()))
        self.check("wrong answers", f"{self.wrong} in {self.sent:,} requests", self.wrong == 0)
        self.check("statuses", str(statuses), max(statuses) < 500)
        self.check("versions that answered", str(len(self.versions)), len(self.versions) == self.rounds + 1)
        kills = self.changes.kills
        self.check("changes killed part-way", str(dict(kills)), len(kills) == 4)
        shadowed, failed = (
            server.metric(f"flowgauge_shadow_{name}_total") for name in ("rows", "failed_rows")
        )
        refused = server.metric("flowgauge_reloads_total", result="failed") + server.log().count("is refused")
        found = f"{shadowed:,.0f} rows, {failed:.0f} failed; {refused:.0f} versions refused"
        self.check("shadow", found, 0 < shadowed < self.rows and failed == refused == 0)
        counted = {
            status: server.metric("flowgauge_requests_total", status=str(status)) for status in statuses
        }
        totals = [server.metric(f"flowgauge_{name}_total") for name in ("requests", "rows", "ood_rows")]
        are_equal = counted == statuses and totals == [self.sent, self.rows, self.flagged]
        self.check("counters equal the client's", f"{self.rows:,} rows, {self.flagged:,} flagged", are_equal)
        warm = self.memory[int(WARM_UP_SHARE * self.rounds) :]
        warm.append(server.metric("flowgauge_resident_memory_bytes"))
        growth = max(warm) / warm[0] - 1
        self.check("memory after warm-up", f"{warm[0] / 2**20:.0f} MiB, at most {growth:+.1%}", growth <= 0.1)

    async def offer(self, request: bytes, rate: float, seconds: float) -> list[tuple[int, bool, float]]:
        """Send at `rate` come what may. Gives each status, whether it had Retry-After, and its time."""
        idle = [Connection(self.server.port) for _ in range(MAX_OVERLOAD_CONNECTIONS)]

        async def send(connection: Connection) -> tuple[int, bool, float]:
            started = time.perf_counter()
            status, head, _ = await connection.send(request)
            idle.append(connection)
            return status, b"retry-after" in head, time.perf_counter() - started

        started, sending = time.perf_counter(), []
        for index in range(int(rate * seconds)):
            await asyncio.sleep(max(0, started + index / rate - time.perf_counter()))
            if idle:
                sending.append(asyncio.create_task(send(idle.pop())))
        replies = await asyncio.gather(*sending)
        for connection in idle:
            connection.close()
        return replies

    async def capacity(self, request: bytes, seconds: float = 3) -> float:
        async def repeat(connection: Connection) -> int:
            count = 0
            while time.perf_counter() < started + seconds:
                count += (await connection.send(request))[0] == 200
            connection.close()
            return count

        started = time.perf_counter()
        counts = await asyncio.gather(*(repeat(Connection(self.server.port)) for _ in range(8)))
        return sum(counts) / (time.perf_counter() - started)

    async def overload(self) -> None:
        request = wire("/log_prob", write_arrow(dict(make_table(OVERLOAD_ROWS, 0).items())), ARROW)
        capacity = await self.capacity(request)
        replies = await self.offer(request, OVERLOAD_FACTOR * capacity, OVERLOAD_SECONDS)
        statuses = Counter(status for status, _, _ in replies)
        shed = [(has_header, seconds) for status, has_header, seconds in replies if status == 503]
        wait_ms = 1000 * statistics.median([seconds for _, seconds in shed] or [float("inf")])
        offered = len(replies) / OVERLOAD_SECONDS / capacity
        found = (
            f"{offered:.1f}x of {capacity:.0f} req/s: {dict(statuses)}, a 503 in a median {wait_ms:.0f} ms"
        )
        is_shed = set(statuses) == {200, 503} and all(has_header for has_header, _ in shed) and wait_ms < 500
        self.check("overload is shed", found, is_shed)
        after = Counter(status for status, _, _ in await self.offer(request, capacity / 2, 3))
        self.check("recovery, at half the capacity", str(dict(after)), set(after) == {200})

    def kill_a_worker(self) -> None:
        server = self.server
        before, victim, started = server.metric("flowgauge_rows_total"), server.workers()[0], time.monotonic()
        victim.kill()
        server.wait_until(lambda: server.metric("flowgauge_workers") == WORKERS - 1)
        server.wait_until(lambda: server.metric("flowgauge_workers") == WORKERS)
        is_whole = victim not in server.workers() and server.metric("flowgauge_rows_total") == before
        self.check("killed worker replaced, counts kept", f"in {time.monotonic() - started:.0f} s", is_whole)

    def check(self, name: str, found: str, passed: bool) -> None:
        self.results.append((name, found, passed))
        print(f"| {name} | {found} | {'pass' if passed else 'FAIL'} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--limit", type=float, default=1200, help="seconds after which a phase is given up")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="flowgauge-soak-") as scratch:
        trained = [Path(scratch) / name for name in ("soak", "second", "third")]
        for seed, folder in enumerate(
            trained, 1
        ):  # on different data, so that a wrong version's answer shows
            detector = flowgauge.FlowDetector(epochs=2, random_state=seed, device="cpu")
            detector.fit(make_table(3000, seed, shift=seed / 2)).save(folder)
        with serve(
            trained[0], workers=WORKERS, reload_interval=0.1, log_requests="none", device="cpu"
        ) as server:
            soak = Soak(server, trained, arguments.requests, arguments.rounds)
            print("| check | found | |\n| --- | --- | --- |")
            asyncio.run(asyncio.wait_for(soak.mixed_traffic(), arguments.limit))
            asyncio.run(asyncio.wait_for(soak.overload(), arguments.limit))
            soak.kill_a_worker()
    sys.exit(not all(passed for _, _, passed in soak.results))


if __name__ == "__main__":
    main()
