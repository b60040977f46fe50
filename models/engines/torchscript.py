"""Every call to `torch.jit`, which is deprecated upstream, so that replacing it touches one file."""

import copy
import io
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

METHODS = ("evaluate", "log_prob", "score", "sample", "encode", "decode", "evidence", "patches")

# The compiler, the tracer and the warning filters all keep state for the whole process.
_compiling = threading.RLock()


@contextmanager
def compiling() -> Iterator[None]:
    with _compiling, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def is_script(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _compile(module: nn.Module, methods: tuple[str, ...]) -> nn.Module:
    if is_script(module):
        return module
    for part in (part for part in module.modules() if not is_script(part)):
        # A method called in a loop over layers is not compiled on demand. A table's module within another
        # gets its methods too, since torch keeps a compiled type, and fails if its class gains some later.
        for name in ("inverse", *methods) if part is module or hasattr(part, "evaluate") else ("inverse",):
            if hasattr(part, name):
                torch.jit.export(getattr(type(part), name))
    return torch.jit.script(module)


def dump(module: nn.Module, methods: tuple[str, ...] = METHODS) -> bytes:
    """Compile those of `methods` that the module has, unfrozen and on the CPU, so that it loads anywhere."""
    buffer = io.BytesIO()
    if any(tensor.is_cuda for tensor in (*module.parameters(), *module.buffers())):
        module = copy.deepcopy(module).cpu()
    with compiling():
        torch.jit.save(_compile(module, methods), buffer)
    return _without_debug_records(buffer)


def _without_debug_records(archive: io.BytesIO) -> bytes:
    """They hold the paths of the machine that trained the model."""
    stripped = io.BytesIO()
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(stripped, "w") as target:
        for record in source.infolist():
            if not record.filename.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(record.filename), source.read(record), record.compress_type)
    return stripped.getvalue()


def load(content: bytes, device: torch.device | str = "cpu") -> nn.Module:
    with compiling():
        module = torch.jit.load(io.BytesIO(content), map_location=device).eval()
    if torch.device(device).type != "cpu":
        move_new_tensors(module, device)
    return module


def move_new_tensors(module: Any, device: torch.device | str) -> None:
    """A trace names the device on which it makes tensors, such as masks, and loading leaves that as it is."""
    for part in module.modules():
        for node in part.graph.findAllNodes("prim::Constant") if part._c._has_method("forward") else ():
            if isinstance(node.output().toIValue(), torch.device):
                node.s_("value", str(device))


@contextmanager
def running() -> Iterator[None]:
    """Run without gradients, and without the kernel fusion that takes seconds at each new batch size."""
    with torch.no_grad(), torch.jit.optimized_execution(False):
        yield


@contextmanager
def compiled_layers(flow: Any) -> Iterator[None]:
    """For a while the flow runs compiled copies of its layers, which share its weights and skip Python."""
    plain = flow.layers
    with compiling():
        flow.layers = nn.ModuleList(_compile(layer, ()) for layer in plain)
    try:
        with torch.jit.optimized_execution(False):
            yield
    finally:
        flow.layers = plain


def as_list(outputs: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """What a method returned, whether that is one tensor or several."""
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


class _Method(nn.Module):
    """Holds a function and not its module, so the trace is flat and the weights are constants in it."""

    def __init__(self, method: Callable[[Tensor], tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.method = method

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.method(x)


def freeze(module: nn.Module, method: str, example: Tensor) -> torch.jit.ScriptModule:
    """One method as a straight-line graph, with all that depends on the weights alone worked out."""
    with compiling(), torch.no_grad():
        plain = copy.deepcopy(module).cpu().requires_grad_(False)
        traced = torch.jit.trace(
            _Method(lambda x: getattr(plain, method)(x)).eval(), example, check_trace=False
        )
        return torch.jit.freeze(traced, optimize_numerics=False)


def freeze_script(module: nn.Module, method: str, device: torch.device) -> nn.Module:
    """The compiled module with its weights folded in, and of its methods only `forward` and `method`."""
    with compiling():
        frozen = torch.jit.freeze(_compile(module, METHODS).eval(), [method])
    # Freezing frees the methods it drops, and a traceback through one crashes. Reloading forgets them.
    frozen = load(dump(frozen), device)
    # A trace reckons sizes with tensors. Loaded onto a GPU, they would make the host wait for each size.
    for node in getattr(frozen, method).graph.findAllNodes("prim::Constant"):
        value = node.output().toIValue()
        if isinstance(value, Tensor) and value.dim() == 0 and value.dtype == torch.int64:
            node.t_("value", value.cpu())
    return frozen


def replace(frozen: nn.Module, method: str, old: Callable[..., object], new: Callable[..., object]) -> None:
    """Wherever `method` does what `old` does, and uses none of the values on the way, make it do `new`."""
    with compiling():
        graph = getattr(frozen, method).graph
        torch._C._jit_pass_custom_pattern_based_rewrite_graph(_pattern(old), _pattern(new), graph)


def _pattern(function: Callable[..., object]) -> str:
    """Its graph as text. The parts of a tuple are results of their own, as they are in a frozen method."""
    graph = torch.jit.script(function).inlined_graph
    if (last := next(graph.outputs()).node()).kind() == "prim::TupleConstruct":
        graph.eraseOutput(0)
        for part in last.inputs():
            graph.registerOutput(part)
        last.destroy()
    return graph.str(False)
