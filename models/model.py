"""A trained model, ready to answer: the one object behind the Python API, the CLI and the service."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from flowgauge.models import kinds, store
from flowgauge.models.calibration import Verdicts
from flowgauge.models.engines import onnx_runtime, torchscript
from flowgauge.models.engines.choice import fastest_engine, torch_engine
from flowgauge.models.engines.cpu import ALWAYS, Compiling
from flowgauge.models.engines.devices import choose_device, use_exact_convolutions
from flowgauge.models.engines.engine import Engine
from flowgauge.models.errors import InputError, ModelError, one_line
from flowgauge.models.host import usable_cores
from flowgauge.models.judge import EVALUATED, LONG_JOB_ROWS, Judge, graphs_in
from flowgauge.models.manifest import Manifest, holds_training_rows
from flowgauge.models.store.permissions import ANYBODY, Readers

if TYPE_CHECKING:
    import pandas as pd


# Timed on the two-core machine of docs/performance.md.
TORCH_NOISE_ROWS = 128  # from here torch draws faster than numpy, and a GPU faster than its host


class Model(Judge):
    """Methods take and give numpy arrays in the schema's form, and any thread may call them.

    `module` is the plain torch module after training, and TorchScript after loading. `graphs` holds its ONNX
    forms: None for a method that has none, and no entry for one not converted yet. `readers` may read the
    training data, and so the model once it is saved.
    """

    fast_methods: tuple[str, ...] = ("evaluate", "sample")  # those that get a faster engine than torch

    def __init__(
        self,
        module: nn.Module,
        manifest: Manifest,
        graphs: dict[str, bytes | None] | None = None,
        device: str = "auto",
        threads: int | None = None,
        name: str = "model",
        version: int = 0,
        readers: Readers = ANYBODY,
    ) -> None:
        self.device = choose_device(device)
        self._may_use_cpu = str(device).startswith("auto")
        self.module = module.to(self.device).eval()
        super().__init__(manifest, name, version, threads)
        self.identity = store.Identity(version, manifest.get("manifest_checksum", ""))
        self.readers = readers
        self.context = self.schema.context()
        use_exact_convolutions(self.device)
        self.can_sample = manifest["density"]["noise_width"] > 0
        # Among a costly row's many values, another engine's rounding tips too many to pass its check.
        if self.schema.is_costly or not self.can_sample:
            self.fast_methods = self.fast_methods[:1]
        self._graphs = dict(graphs or {})
        self._engines: dict[str, Engine] = {}
        self._fuses = False
        self._compiling: Compiling | None = None
        self._preparing = threading.Lock()
        self._random = np.random.default_rng()
        self._generators = {
            device.type: torch.Generator(device).manual_seed(int(self._random.integers(2**62)))
            for device in (torch.device("cpu"), self.device)
        }

    @classmethod
    def load(
        cls, folder: Path, version: int | None = None, device: str = "auto", threads: int | None = None
    ) -> "Model":
        """Loading runs the code in flow.pt: load only models that you trust."""
        folder, version = store.choose(folder, version)
        return cls.from_files(folder, version, *store.read(folder, version), device, threads)

    @staticmethod
    def from_files(
        folder: Path,
        version: int,
        manifest: Manifest,
        files: dict[str, bytes],
        device: str = "auto",
        threads: int | None = None,
    ) -> "Model":
        try:
            module = torchscript.load(files[store.SCRIPT], choose_device(device))
        except RuntimeError as error:
            reason = one_line(error)
            raise ModelError(f"torch cannot load {store.version_path(folder, version)}: {reason}") from None
        torch.set_num_threads(min(torch.get_num_threads(), threads or usable_cores()))
        own_class = kinds.model_class(manifest["schema"]["kind"]) or Model
        graphs = graphs_in(files, own_class.fast_methods)
        readers = Readers.of(store.version_path(folder, version))
        return own_class(module, manifest, graphs, device, threads, folder.resolve().name, version, readers)

    def with_manifest(self, manifest: Manifest) -> "Model":
        """The same weights under another calibration."""
        return type(self)(self.module, manifest, self._graphs, str(self.device), self._threads, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        module = torchscript.dump(self.module) if torchscript.is_script(self.module) else self.module
        device = "auto" if self.device.type == "cuda" else "cpu"
        arguments = self.manifest, self._graphs, device, None, self.name, self.version, self.readers
        return _unpickle, (type(self), module, *arguments), {"_compiling": self._compiling}

    def example(self, method: str) -> np.ndarray:
        """Made-up input for a method."""
        count = self.example_rows
        if method != "sample":
            return self.schema.example(count)
        noise = self._normal(count, 0, 1.0)
        if self.schema.history_rows:  # a row to fill in follows the noise, with its history and its context
            return np.hstack([noise, self.schema.example(count + 2)[:count]])
        if self.context is None:
            # The flow rounds it to this anyway, and engines then skip two conversions.
            return noise.astype(np.float32)
        return np.hstack([noise, self.context.example(count + 2)[:count]])

    def graph(self, method: str) -> bytes | None:
        if method in EVALUATED:
            whole = self.graph("evaluate")
            return whole and onnx_runtime.only_output(whole, EVALUATED.index(method))
        if method not in self._graphs:
            self._graphs[method] = self._convert(method)
        return self._graphs[method]

    def _convert(self, method: str) -> bytes | None:
        return onnx_runtime.convert(self.module, method, self.example(method)[:3])

    def engine(self, method: str) -> Engine:
        if method not in self._engines:
            with self._preparing:
                if method not in self._engines:
                    self._engines[method] = self._prepare(method)
        return self._engines[method]

    def _prepare(self, method: str) -> Engine:
        workload = self.workload(method)
        if method not in (*self.fast_methods, *EVALUATED):
            return torch_engine(self.module, method, self.device, workload.chunk_rows)
        # Beside a GPU, the CPU is worth trying only for light rows, and not worth a conversion.
        tries_cpu = self._may_use_cpu and not self.schema.is_costly and any(self._graphs.values())
        graph = self.graph(method) if self.device.type == "cpu" or tries_cpu else None
        # Another engine's rounding could tip a seeded sample into the next category.
        compiling = None if method == "sample" else self._compiling
        example = self.example(method)
        return fastest_engine(
            self.module, method, example, graph, self.device, workload, self._fuses, compiling
        )

    def compile_for_cpu(self, compiling: Compiling = ALWAYS) -> None:
        """From now on a CPU scores those batches with machine code made for the model."""
        if compiling != self._compiling:
            with self._preparing:
                self._compiling, self._engines = compiling, {}

    def start_job(self) -> None:
        super().start_job()
        self.compile_for_cpu(Compiling(LONG_JOB_ROWS))

    def fuse_kernels(self) -> None:
        """From now on a GPU compiles each method for each size of batch, when that first comes."""
        if self.device.type == "cuda" and not self._fuses:
            with self._preparing:
                self._fuses, self._engines = True, {}

    def warm_up(self) -> None:
        for method in self.fast_methods:
            engine, example = self.engine(method), self.example(method)
            for count in sorted({1, 2, len(example), engine.cpu_rows + 1}):
                engine.run(np.resize(example, (count, *example.shape[1:])))
        if hasattr(self.module, "encode"):
            self.decode(self.encode(self.example("encode")[:1])[-1])

    def log_prob(self, rows: np.ndarray) -> np.ndarray:
        """`log_prob` alone, which spares a model with stored rows the search among them."""
        method = "log_prob" if holds_training_rows(self.manifest) else "evaluate"
        return self._run(method, rows)[0] if len(rows) else np.empty(0)

    def inspect(self, rows: np.ndarray, rate: float | None = None) -> tuple[Verdicts, list[Any] | None]:
        """The four outputs, and what the model saw in each row, if it has maps to make of that."""
        return self.judge(rows, rate), None

    def noise(
        self,
        n: int,
        seed: int | np.random.Generator | None = None,
        temperature: float = 1.0,
        context: Any = None,
    ) -> np.ndarray:
        """The input to `sample` for one caller, so a seeded draw is the same whoever shares its batch."""
        if not self.can_sample:
            unit, hint = self.schema.unit, self.schema.sampling_hint
            raise InputError(f"this model scores embeddings of {unit}s and cannot sample{hint}")
        if n < 1 or not 0 <= temperature <= 100 or (isinstance(seed, int | np.integer) and seed < 0):
            raise InputError("n must be at least 1, the temperature from 0 to 100, and the seed not negative")
        noise = self._normal(n, seed, temperature)
        if self.context is None:
            if context is not None and len(context):
                raise InputError("this model has no context columns")
            return noise
        if context is None:
            raise InputError(f"sampling this model needs a context with the columns {self.context.names}")
        if isinstance(context, dict | list):
            given = self.context.from_json([context] if isinstance(context, dict) else context)
        else:
            given = self.context.from_python(context)
        if len(given) not in (1, n):
            raise InputError(f"the context has {len(given)} rows, but must have 1 or n = {n}")
        return np.hstack([noise, np.broadcast_to(given, (n, self.context.width))])

    def _normal(self, n: int, seed: int | np.random.Generator | None, temperature: float) -> np.ndarray:
        density = self.manifest["density"]
        shape = n, density["noise_width"]
        if seed is not None:
            noise = np.random.default_rng(seed).standard_normal(shape)
        elif n < TORCH_NOISE_ROWS:
            noise = self._random.standard_normal(shape)
        else:
            noise = torch.randn(shape, generator=self._generators["cpu"], dtype=torch.float32).numpy()
        if temperature != 1:
            noise[:, : density["number_noise"]] *= temperature
        return noise

    def sample(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their `log_prob`."""
        rows, log_prob = self.engine("sample").run(noise)
        return rows, log_prob

    def draw(
        self, n: int, seed: int | None = None, temperature: float = 1.0, context: Any = None
    ) -> np.ndarray:
        """Sampled rows for a caller who shares no batch."""
        plain = self.can_sample and (seed, temperature, self.context) == (None, 1, None) and context is None
        engine = self.engine("sample") if plain else None
        if engine and engine.name == "cuda-graphs" and n >= max(TORCH_NOISE_ROWS, engine.cpu_rows + 1):
            # With no seed to honour, the GPU can make its own noise, far faster than the host.
            width = self.manifest["density"]["noise_width"]
            noise = torch.randn(n, width, generator=self._generators["cuda"], device=self.device)
            return engine.run(noise)[0]
        return self.sample(self.noise(n, seed, temperature, context))[0]

    def forecast(
        self, n: int, seed: int | None, temperature: float, context: Any, history: Any
    ) -> "tuple[pd.DataFrame, np.ndarray]":
        """One way in which the `n` rows after `history` may go, and each one's `log_prob`."""
        return self.schema.forecast(self.sample, self.noise(n, seed, temperature, context), history)

    def encode(self, rows: np.ndarray) -> list[np.ndarray]:
        """The rows once standardised, then after each layer. The last entry is the latent."""
        return self._path("encode", rows)

    def decode(self, latent: np.ndarray) -> list[np.ndarray]:
        """The rows after undoing each layer, then in the user's units."""
        return self._path("decode", latent)

    def _path(self, method: str, rows: np.ndarray) -> list[np.ndarray]:
        if not hasattr(self.module, method):
            raise InputError(f"this model cannot {method}")
        return self.engine(method).run(rows) if len(rows) else [rows]

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.version,
            "model": self.label,
            "checksum": self.identity.checksum,
            "created": self.manifest.get("created"),
            "device": str(self.device),
            "engines": {method: engine.name for method, engine in self._engines.items()},
            "cpu_rows": {
                method: engine.cpu_rows for method, engine in self._engines.items() if engine.cpu_rows
            },
            "can_sample": self.can_sample,
            "history_rows": self.schema.history_rows,
            "names": list(self.schema.names),
            "source_names": list(self.schema.source_names),
            "schema": self.schema.describe(),
            "density": self.manifest["density"],
            "scorer": self.manifest["scorer"],
            "calibration": self.calibration.describe(),
        }


def _unpickle(own_class: type[Model], module: nn.Module | bytes, *arguments: Any) -> Model:
    return own_class(torchscript.load(module) if isinstance(module, bytes) else module, *arguments)
