"""sentence-transformers with cosine neighbours, in process and behind mosec."""

import os
from typing import Any

import mosec
import numpy as np
import orjson
import torch
from sentence_transformers import SentenceTransformer


class Neighbours:
    def __init__(self, backbone: str, references: np.ndarray | list[str], device: str = "cpu") -> None:
        self.encoder = SentenceTransformer(backbone, device=device)
        self.references = self.embed(references) if isinstance(references, list) else torch.tensor(references)

    def embed(self, texts: list[str], batch_size: int = 64) -> torch.Tensor:
        return self.encoder.encode(
            texts, batch_size=batch_size, normalize_embeddings=True, convert_to_tensor=True
        )

    def distances(self, texts: list[str], batch_size: int = 64) -> np.ndarray:
        """To the five nearest."""
        parts = self.embed(texts, batch_size).split(1024)
        return 1 - torch.cat([(part @ self.references.T).topk(5)[0] for part in parts]).cpu().numpy()


class Score(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.peer = Neighbours(os.environ["PEER_BACKBONE"], np.load(os.environ["PEER_REFERENCES"]))

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)

    def serialize(self, data: Any) -> bytes:
        return orjson.dumps(data)

    def forward(self, requests: Any) -> Any:
        texts = [text for request in requests for text in request["inputs"]]
        scores = iter(self.peer.distances(texts, 16).mean(1).tolist())
        return [{"score": [next(scores) for _ in request["inputs"]]} for request in requests]


if __name__ == "__main__":
    server = mosec.Server()
    server.register_runtime(
        {"/log_prob": [mosec.Runtime(Score, max_batch_size=64, max_wait_time=1, timeout=60)]}
    )
    server.run()
