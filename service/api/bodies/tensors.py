"""The tensors of the Open Inference Protocol, as JSON and in its binary extension."""

import math
import struct
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from flowgauge.models.errors import InputError

_NUMBERS = {
    "BOOL": np.dtype("?"),
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: name for name, dtype in _NUMBERS.items()}
_JSON_TYPES: dict[str, set[type]] = {
    "O": {str, type(None)},
    "f": {int, float, type(None)},
    "b": {bool},
    "i": {int},
    "u": {int},
}
_LENGTH = struct.Struct("<I")  # before each item of a binary BYTES tensor


class InputParameters(BaseModel):
    binary_data_size: int | None = Field(default=None, ge=0)


class InputTensor(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=4)
    datatype: str
    parameters: InputParameters = InputParameters()
    data: list[Any] | None = None


def read_tensors(tensors: list[InputTensor], binary: memoryview) -> dict[str, np.ndarray]:
    """Arrays by name. A BYTES tensor holds str where it came as JSON, and bytes where it came as binary."""
    arrays = {}
    for tensor in tensors:
        size = tensor.parameters.binary_data_size
        if tensor.name in arrays:
            raise InputError(f"the input {tensor.name[:80]!r} is given twice")
        if tensor.datatype != "BYTES" and tensor.datatype not in _NUMBERS:
            raise InputError(
                f"the input {tensor.name[:80]!r} has the unknown datatype {tensor.datatype[:20]!r}"
            )
        try:
            flat = _from_json(tensor) if size is None else _from_binary(tensor, binary[:size])
            arrays[tensor.name] = flat.reshape(tensor.shape)
        except (ValueError, OverflowError, struct.error):
            wanted = f"{tensor.datatype} values in the shape {tensor.shape}"
            raise InputError(f"the input {tensor.name[:80]!r} does not hold {wanted}") from None
        binary = binary[size or 0 :]
    return arrays


def _from_json(tensor: InputTensor) -> np.ndarray:
    cells = np.array(tensor.data, object).reshape(-1)  # the data may be flat or nested
    kinds = set(map(type, cells))
    allowed = _JSON_TYPES[_NUMBERS.get(tensor.datatype, cells.dtype).kind]
    if tensor.data is None or not kinds <= allowed:
        raise ValueError
    with np.errstate(over="ignore"):  # the schema names the row of the infinity that results
        return cells if tensor.datatype == "BYTES" else cells.astype(_NUMBERS[tensor.datatype])


def _from_binary(tensor: InputTensor, data: memoryview) -> np.ndarray:
    if tensor.datatype != "BYTES":
        return np.frombuffer(data, _NUMBERS[tensor.datatype])
    items, end = [], 0
    for _ in range(math.prod(tensor.shape)):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        items.append(bytes(data[start:end]))
    if end != len(data):
        raise ValueError
    return np.array(items, object)


def datatype(array: np.ndarray) -> str:
    return _DATATYPES.get(array.dtype, "BYTES")


def write_tensor(name: str, array: np.ndarray, as_binary: bool) -> tuple[dict[str, Any], bytes]:
    """The tensor's part of the JSON header, and its part of the bytes that follow."""
    tensor: dict[str, Any] = {"name": name, "datatype": datatype(array), "shape": array.shape}
    if not as_binary:
        return {**tensor, "data": array.reshape(-1)}, b""
    if tensor["datatype"] == "BYTES":
        data = b"".join(_LENGTH.pack(len(item)) + item for item in map(str.encode, array.flat))
    else:
        data = array.tobytes()
    return {**tensor, "parameters": {"binary_data_size": len(data)}}, data
