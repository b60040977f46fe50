"""NumPy .npy and Arrow IPC bodies. Neither reader allocates more than the bytes it was sent warrant."""

import io
import math
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from flowgauge.models import schema
from flowgauge.models.errors import InputError
from flowgauge.models.table.containers import arrow_bytes

NPY, ARROW = schema.NPY.encode(), schema.ARROW.encode()

_PLAIN_TYPES = (
    *(pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_decimal, pa.types.is_temporal),
)


def read_npy(body: bytes) -> np.ndarray:
    """A view of the body's numbers. Never unpickles."""
    stream = io.BytesIO(body)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
    except Exception:  # the header is a Python literal, and fails in all the ways that those can
        raise InputError("the body is not a .npy file") from None
    if dtype.kind not in "fiub":
        raise InputError(f"a .npy body must hold numbers, not {dtype.name}; send text as Arrow or JSON")
    if len(shape) < 2 or min(shape) < 0 or 0 in shape[1:] or max(shape) > 2**31:
        raise InputError(f"a .npy body must have the shape (rows, columns), not {shape}")
    if math.prod(shape) * dtype.itemsize != len(body) - stream.tell():
        raise InputError(f"the .npy body's length does not match its shape {shape}")
    array = np.frombuffer(body, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="), copy=False)
    return array.reshape(shape, order="F" if fortran_order else "C")


def write_npy(fields: dict[str, Any]) -> bytes:
    """One record per row, with a field per entry."""
    arrays = {name: np.asarray(values) for name, values in fields.items()}
    dtype = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
    records = np.empty(len(arrays["log_prob"]), dtype)
    for name, array in arrays.items():
        records[name] = array
    stream = io.BytesIO()
    np.save(stream, records, allow_pickle=False)
    return stream.getvalue()


def read_arrow(body: bytes) -> pa.Table:
    try:
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(body))):
            raise InputError("the Arrow stream is compressed; send it uncompressed")
        table = pa.ipc.open_stream(body).read_all()
        types = table.schema.types
        for written in dict.fromkeys(types):
            kind = written.value_type if pa.types.is_dictionary(written) else written
            if not any(is_plain(kind) for is_plain in _PLAIN_TYPES):
                name = table.field(types.index(written)).name
                raise InputError(f"column {name[:80]!r} has the type {kind}; send numbers or strings")
        table.validate(full=True)
    except (pa.ArrowException, OSError, struct.error, UnicodeError):
        raise InputError("the body is not a valid Arrow IPC stream") from None
    return table.select(
        [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    )


def _is_compressed(message: pa.ipc.Message) -> bool:
    """pyarrow would inflate a batch to any size it claims and cannot be asked first, so read the flag here.

    The field numbers are those of Message.fbs in the Arrow format.
    """
    metadata = message.metadata.to_pybytes()

    def child(table: int, field: int) -> int | None:
        vtable = table - struct.unpack_from("<i", metadata, table)[0]
        if 4 + 2 * field >= struct.unpack_from("<H", metadata, vtable)[0]:
            return None
        offset = struct.unpack_from("<H", metadata, vtable + 4 + 2 * field)[0]
        return table + offset + struct.unpack_from("<I", metadata, table + offset)[0] if offset else None

    if message.type == "schema":
        return False
    if b"ARROW:experimental_compression" in metadata:  # how writers before Arrow 1.0 said it
        return True
    batch = child(struct.unpack_from("<I", metadata)[0], 2)  # Message.header
    if batch and message.type == "dictionary":
        batch = child(batch, 1)  # DictionaryBatch.data
    return batch is not None and child(batch, 3) is not None  # RecordBatch.compression


def write_arrow(fields: dict[str, Any]) -> bytes:
    return arrow_bytes(pa.table(fields))
