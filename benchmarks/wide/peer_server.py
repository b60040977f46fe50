"""mosec around the pickled peer in $PEER_SOURCE. It takes the same JSON as flowgauge."""

import base64
import io
import os
import pickle
from pathlib import Path
from typing import Any

import mosec
import orjson

from benchmarks.wide.peers import ImageKnn, Patches


class Score(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.peer = pickle.loads(Path(os.environ["PEER_SOURCE"]).read_bytes())

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)

    def serialize(self, data: Any) -> bytes:
        return orjson.dumps({"score": data.tolist()})

    def forward(self, data: Any) -> Any:
        if isinstance(self.peer, ImageKnn | Patches):
            return self.peer([io.BytesIO(base64.b64decode(image)) for image in data["inputs"]])
        if "history" in data:
            return self.peer(data["history"] + data["inputs"], len(data["history"]))
        return self.peer(data["inputs"])


if __name__ == "__main__":
    server = mosec.Server()
    server.register_runtime({"/log_prob": [mosec.Runtime(Score, timeout=60)]})
    server.run()
