"""Compile a graph for this processor, and call it."""

import ctypes
import threading

import llvmlite.binding as llvm
import numpy as np
import onnx
from onnx.helper import tensor_dtype_to_np_dtype

from flowgauge.models.engines.engine import Unsupported
from flowgauge.models.engines.native.loops import write_module
from flowgauge.models.engines.native.memory import aligned
from flowgauge.models.engines.native.operators import read
from flowgauge.models.engines.native.program import Program

# One row costs as much as a block. For each this many terms of a row's sums, ONNX Runtime leads on one more.
TERMS_PER_ROW = 400_000

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class NativeEngine:
    """A block has as many rows as a vector has `lanes`, which is by default the processor's own number.

    For `lone_rows` a block has one row, and vectors run along its columns.
    """

    def __init__(self, graph: bytes, lanes: int | None = None, lone_rows: bool = False) -> None:
        lanes = lanes or (16 if llvm.get_host_cpu_features().get("avx512f") else 8)
        block = 1 if lone_rows else lanes
        parsed, program = onnx.load_from_string(graph).graph, Program(lanes, block)
        taken = parsed.input[0].type.tensor_type
        self._dtype = tensor_dtype_to_np_dtype(taken.elem_type)
        if self._dtype.kind != "f":
            raise Unsupported("pixels or tokens")
        self._row_shape = tuple(size.dim_value for size in taken.shape.dim[1:])
        rows = program.memory.reserve(self._dtype, (block, *self._row_shape))
        outputs = read(parsed, rows, program)
        in_order = [program.copied(output.moved(np.ravel)) for output in outputs]

        self.least_rows = 1 + program.terms // block // TERMS_PER_ROW
        self._outputs = [(output.shape[1:], output.dtype) for output in outputs]
        self._constants, self._scratch_bytes = program.memory.constants(), program.memory.sizes["scratch"]
        self._code = _compile(write_module(program.loops, [rows, *in_order], block))
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (3 + len(outputs)))
        self._run = signature(self._code.get_function_address("run"))
        self._thread = threading.local()

    def __call__(self, rows: np.ndarray) -> list[np.ndarray]:
        rows, thread = np.ascontiguousarray(rows, self._dtype), self._thread
        if rows.shape[1:] != self._row_shape:
            raise ValueError(f"a row must have the shape {self._row_shape}, not {rows.shape[1:]}")
        if not hasattr(thread, "scratch"):
            thread.scratch = aligned(self._scratch_bytes)
            thread.addresses = thread.scratch.ctypes.data, self._constants.ctypes.data
        results = [np.empty((len(rows), *shape), dtype) for shape, dtype in self._outputs]
        self._run(len(rows), *thread.addresses, *[array.ctypes.data for array in (rows, *results)])
        return results


def _compile(source: str) -> llvm.ExecutionEngine:
    """The machine code lives as long as the result."""
    llvm.check_jit_execution()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(*processor, opt=1, jit=True)
    # LLVM's shared context would keep a part of every model that was ever compiled.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.verify()
        machine_code = machine.emit_object(module)
    code = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    code.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    code.finalize_object()
    return code
