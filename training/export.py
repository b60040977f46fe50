"""Turn a trained model into the files of a version, and refuse unless they give the same answers."""

from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
from torch import Tensor, nn

from flowgauge.models import store
from flowgauge.models.engines import torchscript
from flowgauge.models.engines.choice import torch_engine
from flowgauge.models.engines.engine import Engine, agree
from flowgauge.models.errors import ModelError
from flowgauge.models.judge import graph_file
from flowgauge.models.manifest import Manifest
from flowgauge.models.model import Model
from flowgauge.training.report.training import training_report
from flowgauge.training.second_core import meanwhile

LIBRARIES = ("flowgauge", "torch", "numpy", "onnxruntime")


class Artifact(NamedTuple):
    manifest: Manifest
    files: dict[str, bytes]


def check_destination(folder: Path) -> None:
    """MODEL:N would otherwise become a folder of that name, and hide the version."""
    model, number = store.locate(folder)
    if number is not None and (store.current_if_any(model) or store.candidate_version(model)):
        raise ModelError(f"{folder} names a version, which never changes; save to {model}")


def save(
    model: Model, artifact: Artifact, folder: Path, candidate: bool = False, weights_of: int | None = None
) -> int:
    """Add the model's artifact to the folder with a report, and return the new version's number."""

    def report(number: int) -> bytes:
        label = f"{folder.resolve().name}:{number}"
        return training_report(model, label, artifact.manifest["created"]).encode()

    check_destination(folder)
    return store.add_version(folder, *artifact, report, model.readers, candidate, weights_of)


def export(model: Model, may_fork: bool = False) -> Artifact:
    # Sampling unrolls into a graph that takes as long to convert as all the rest.
    with meanwhile(lambda: model.graph("sample"), may_fork and "sample" in model.fast_methods) as sampling:
        script = torchscript.dump(model.module)
        check_export(model, script)
        graphs = {name: sampling() if name == "sample" else model.graph(name) for name in model.fast_methods}
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in model.module.state_dict().items()}
    encoder = {name: weights.pop(name) for name in _pretrained_weights(model.module)}
    files = {store.SCRIPT: script, store.WEIGHTS: safetensors.torch.save(weights)}
    files |= {graph_file(method): graph for method, graph in graphs.items() if graph is not None}
    if encoder:
        files |= _encoder_files(encoder, files, graph_file(model.fast_methods[0]))
    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest: Manifest = {"created": created, "libraries": _library_versions(), **model.manifest}
    if graphs.get("evaluate"):
        outputs = _reference(model, model.module, "evaluate").run(model.example("evaluate"))
        manifest["example_outputs"] = [output.tolist() for output in outputs]
    return Artifact(manifest, files)


def _reference(model: Model, module: nn.Module, method: str) -> Engine:
    return torch_engine(module, method, model.device, model.schema.chunk_rows, model.schema.lengths)


def _pretrained_weights(module: nn.Module) -> set[str]:
    """The names of the weights within networks from `transformers`, which training leaves as they are."""
    networks = tuple(f"{name}." for name, part in module.named_modules() if hasattr(part, "from_pretrained"))
    return {name for name in module.state_dict() if name.startswith(networks)}


def _encoder_files(encoder: dict[str, Tensor], files: dict[str, bytes], graph: str) -> dict[str, bytes]:
    """The encoder in files of its own, which versions can share, and the file `graph` without it."""
    from flowgauge.models.engines.graph_weights import set_apart  # `onnx` loads slowly

    own = {store.ENCODER_WEIGHTS: safetensors.torch.save(encoder)}
    if graph in files:
        arrays = (tensor.numpy() for tensor in encoder.values())
        own[graph], own[store.ENCODER_GRAPH_DATA] = set_apart(files[graph], arrays, store.ENCODER_GRAPH_DATA)
    return own


def check_export(model: Model, script: bytes) -> None:
    reloaded = torchscript.load(script, model.device)
    for method in model.fast_methods:
        trained, exported = (_reference(model, module, method) for module in (model.module, reloaded))
        example = model.example(method)
        for count in (1, 7, 4 * len(example)):
            rows = np.resize(example, (count, *example.shape[1:]))
            if not agree(exported.run(rows), trained.run(rows)):
                raise ModelError(
                    f"the exported TorchScript's {method} differs from the trained model's on {count} rows, "
                    "so nothing was saved"
                )


def _library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            versions[name] = "not installed as a package"
    return versions
