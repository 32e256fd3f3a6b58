"""The machine types of the IR, and how Python's and NumPy's scalar types map onto them."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np


class ScalarType(Enum):
    BOOL = "bool"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    F32 = "float32"
    F64 = "float64"
    C64 = "complex64"
    C128 = "complex128"
    POINTER = "pointer"

    __hash__ = object.__hash__  # `Enum`'s is written in Python

    def __init__(self, name: str) -> None:
        self.dtype: np.dtype[Any] = np.dtype("uintp" if name == "pointer" else name)
        self.size: int = self.dtype.itemsize
        self.is_signed = name.startswith("int")
        self.is_unsigned = name.startswith("uint")
        self.is_integer = self.is_signed or self.is_unsigned
        self.is_float = name.startswith("float")
        self.is_complex = name.startswith("complex")
        self.is_inexact = self.is_float or self.is_complex
        # The limits of an integer or bool kind.
        bits = 1 if name == "bool" else 8 * self.size
        self.least = -(1 << (bits - 1)) if self.is_signed else 0
        self.most = self.least + (1 << bits) - 1

    @property
    def part(self) -> ScalarType:
        """The kind of the real part."""
        return {ScalarType.C64: ScalarType.F32, ScalarType.C128: ScalarType.F64}.get(self, self)

    def holds(self, other: ScalarType) -> bool:
        """Whether every value of `other` is exactly a value of this kind."""
        if other is self or other is ScalarType.BOOL:
            return True
        if other.is_integer and self.is_inexact:
            return other.size < self.part.size
        return bool(np.can_cast(other.dtype, self.dtype))


PYTHON_KINDS: dict[type, ScalarType] = {
    bool: ScalarType.BOOL,
    int: ScalarType.I64,
    float: ScalarType.F64,
    complex: ScalarType.C128,
}
NUMPY_KINDS: dict[type, ScalarType] = {
    k.dtype.type: k for k in ScalarType if k is not ScalarType.POINTER
}
EXACT_IN_A_FLOAT = 1 << 53
SCALAR_KINDS = PYTHON_KINDS | NUMPY_KINDS

# A value that may have one of several types carries its type's position in this list as a tag.
# In this order, arithmetic nearly always gives the greater of its operands' tags.
TAGGED_TYPES = tuple(SCALAR_KINDS)


def kind_of_dtype(dtype: np.dtype[Any]) -> ScalarType | None:
    plain = dtype.isnative and dtype.metadata is None
    return NUMPY_KINDS.get(dtype.type) if plain else None
