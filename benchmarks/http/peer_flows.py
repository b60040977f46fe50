"""What the peers serve: zuko's flow of the same size as ours, our own flow.pt, or PyOD's KNN."""

import os

import numpy as np
import torch

from benchmarks.peers import COLUMNS, zuko_flow


class PeerFlow:
    """`source` is "realnvp", "spline" or the path of a flow.pt. Untrained weights take the same time."""

    def __init__(self, source: str | None = None, device: str | None = None) -> None:
        source = source or os.environ["PEER_SOURCE"]
        self.device = device = device or os.environ["PEER_DEVICE"]
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.is_zuko = not source.endswith(".pt")
        if not self.is_zuko:
            self.flow = torch.jit.freeze(torch.jit.load(source, device).eval(), preserved_attrs=["log_prob"])
            return
        flow = zuko_flow(source, COLUMNS)
        self.flow = flow.to(device).eval()()  # the distribution is built once, not per call

    @torch.inference_mode()
    def log_prob(self, rows: np.ndarray | list) -> np.ndarray:
        rows = np.asarray(rows, np.float32 if self.is_zuko else np.float64)
        return self.flow.log_prob(torch.from_numpy(rows).to(self.device)).cpu().numpy()

    def log_prob_each(self, requests: list[dict]) -> list[dict]:
        values = self.log_prob([row for request in requests for row in request["inputs"]]).tolist()
        return [
            {"log_prob": values[own]} for own in _slices([len(request["inputs"]) for request in requests])
        ]

    @torch.inference_mode()
    def sample_each(self, requests: list[dict]) -> list[dict]:
        counts = [request["n"] for request in requests]
        rows, log_prob = (part.tolist() for part in self.flow.rsample_and_log_prob((sum(counts),)))
        return [{"samples": rows[own], "log_prob": log_prob[own]} for own in _slices(counts)]


class PeerKnn(PeerFlow):
    """`source` is a .npy file of training rows. Its `log_prob` is the distance to the fifth neighbour."""

    def __init__(self, source: str) -> None:
        from pyod.models.knn import KNN

        rows = np.load(source)
        self.mean, self.deviation = rows.mean(0), rows.std(0) + 1e-9
        self.detector = KNN().fit((rows - self.mean) / self.deviation)

    def log_prob(self, rows: np.ndarray | list) -> np.ndarray:
        return self.detector.decision_function((np.asarray(rows) - self.mean) / self.deviation)


def _slices(counts: list[int]) -> list[slice]:
    end = 0
    return [slice(end, end := end + count) for count in counts]
