"""Writes an ONNX graph. The `onnx` package would add 18 MB and copyleft code for these few messages."""

import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

# The numbers here and below are those of onnx.proto.
TYPES = {"float32": 1, "int8": 3, "int32": 6, "int64": 7}
_FORMAT_VERSION = 8
_OPERATOR_SETS = {"": 17, "com.microsoft": 1}


class Graph:
    def __init__(self, inputs: Sequence[str]) -> None:
        """Each input holds whole numbers."""
        self._fields = [_field(2, "encoder"), *(_field(11, _declared(name, "int64")) for name in inputs)]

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

    def write(self, file: BinaryIO, output: str) -> None:
        fields = [*self._fields, _field(12, _declared(output, "float32"))]
        file.write(_field(1, _FORMAT_VERSION))
        for domain, version in _OPERATOR_SETS.items():
            file.write(_field(8, _field(1, domain) + _field(2, version)))
        file.write(_start(7, sum(map(len, fields))))
        file.writelines(fields)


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
