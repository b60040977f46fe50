"""mosec around the peer flow, with orjson."""

import os
from typing import Any

import mosec
import orjson

from benchmarks.http.peer_flows import PeerFlow, PeerKnn


class LogProb(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        source = os.environ["PEER_SOURCE"]
        self.flow = PeerKnn(source) if source.endswith(".npy") else PeerFlow()

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)

    def serialize(self, data: Any) -> bytes:
        return orjson.dumps(data)

    def forward(self, data: Any) -> Any:
        return self.flow.log_prob_each(data)


class LogProbAlone(LogProb):
    def forward(self, data: Any) -> Any:
        return self.flow.log_prob_each([data])[0]


class Sample(LogProb):
    def forward(self, data: Any) -> Any:
        return self.flow.sample_each(data)


if __name__ == "__main__":
    server = mosec.Server()
    server.register_runtime(
        {
            "/log_prob": [mosec.Runtime(LogProb, max_batch_size=64, max_wait_time=1, timeout=60)],
            "/log_prob_alone": [mosec.Runtime(LogProbAlone, timeout=60)],
            "/sample": [mosec.Runtime(Sample, max_batch_size=64, max_wait_time=1, timeout=60)],
        }
    )
    server.run()
