"""Writes, reads and opens ONNX graphs. The `onnx` package would add 18 MB and copyleft code."""

import os
import struct
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

# The numbers here and below are those of onnx.proto.
TYPES = {"float32": 1, "int8": 3, "int32": 6, "int64": 7}
_FORMAT_VERSION = 8
_OPERATOR_SETS = {"": 18, "com.microsoft": 1}
# Seven bits, because processors without VNNI overflow on the sum of two products of eight.
_WEIGHT_STEPS = 63


class Graph:
    def __init__(self, inputs: Mapping[str, str]) -> None:
        """`inputs` has the type of each, by its name."""
        self._fields = [_field(2, "encoder"), *(_field(11, _declared(*one)) for one in inputs.items())]

    def constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self._fields)}"
        header = b"".join(_field(1, size) for size in array.shape) + _field(2, TYPES[array.dtype.name])
        self._fields.append(_field(5, header + _field(8, name) + _field(9, array.tobytes())))
        return name

    def node(self, operator: str, *inputs: str | NDArray[Any], **attributes: float) -> str:
        """Gives the name of its result. `operator` starts with its domain, if it has one."""
        domain, _, kind = operator.rpartition(".")
        names = [self.constant(one) if isinstance(one, np.ndarray) else one for one in inputs]
        result = f"n{len(self._fields)}"
        fields = [*(_field(1, name) for name in names), _field(2, result), _field(4, kind), _field(7, domain)]
        for name, value in attributes.items():
            held = (
                _field(3, value) + _field(20, 2)
                if isinstance(value, int)
                else _field(2, value) + _field(20, 1)
            )
            fields.append(_field(5, _field(1, name) + held))
        self._fields.append(_field(1, b"".join(fields)))
        return result

    def product_in_8_bits(self, values: str, rows: NDArray[np.float32]) -> str:
        """The product of `values` with each of the rows, which it overwrites."""
        steps, scales = quantized(rows, _WEIGHT_STEPS)
        return self.node("com.microsoft.DynamicQuantizeMatMul", values, steps.T, scales)

    def write(self, file: BinaryIO, output: str) -> None:
        fields = [*self._fields, _field(12, _declared(output, "float32"))]
        file.write(_field(1, _FORMAT_VERSION))
        for domain, version in _OPERATOR_SETS.items():
            file.write(_field(8, _field(1, domain) + _field(2, version)))
        file.write(_start(7, sum(map(len, fields))))
        file.writelines(fields)


def quantized(rows: NDArray[np.float32], steps: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Whole numbers, and each row's scale. It overwrites `rows`, which may be hundreds of megabytes."""
    scales = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-12) / np.float32(steps)
    rows /= scales[:, None]
    return np.rint(rows, out=rows).astype(np.int8), scales


def session(model: Path | bytes) -> Any:
    """A session runs in its caller's thread, and has none of its own that could spin."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Sharing one short text between threads costs a third more. Texts run side by side instead.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    opened = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    # It keeps the bytes only to open them again on another provider, and there is no other.
    opened.disable_fallback()
    opened._model_bytes = None
    return opened


def weights(model: bytes) -> dict[str, NDArray[np.float32]]:
    """The weights of a graph that PyTorch exported, named and laid out as in the model's safetensors."""
    graph = _fields(_fields(memoryview(model))[7][0])
    found = {
        str(tensor[8][0], "utf-8"): np.frombuffer(tensor[9][0], "<f4").reshape(tensor[1])
        for tensor in map(_fields, graph[5])
        if tensor[2] == [TYPES["float32"]]
    }
    # A dense layer's matrix has lost its name, but its node has a path such as /pooler/dense/MatMul.
    for node in map(_fields, graph[1]):
        *path, operator = str(node[3][0], "utf-8").strip("/").split("/")
        if operator == "MatMul" and (matrix := str(node[1][1], "utf-8")) in found:
            found[".".join([*path, "weight"])] = found.pop(matrix).T
    return found


def _fields(message: memoryview) -> dict[int, list[Any]]:
    """A message's values by their field's number. Those that `weights` reads have only numbers and bytes."""
    found, at = defaultdict[int, list[Any]](list), 0
    while at < len(message):
        key, at = _number(message, at)
        value, at = _number(message, at)
        has_length = key & 7 == 2
        found[key >> 3].append(message[at : at + value] if has_length else value)
        at += value * has_length
    return found


def _number(message: memoryview, at: int) -> tuple[int, int]:
    """The varint that starts there, and where it ends."""
    if message[at] < 128:
        return message[at], at + 1
    higher, end = _number(message, at + 1)
    return higher << 7 | message[at] & 127, end


def _declared(name: str, dtype: str) -> bytes:
    return _field(1, name) + _field(2, _field(1, _field(1, TYPES[dtype])))


def _field(number: int, value: float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _start(number, len(data)) + data


def _start(number: int, length: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(length)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
