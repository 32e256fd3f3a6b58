"""Detection of CuPy's device arrays, without ever importing CuPy."""

from __future__ import annotations

import sys
from typing import Any


def is_on_device(thing: object) -> bool:
    return type(thing) is getattr(sys.modules.get("cupy"), "ndarray", None)


def address_of(array: Any) -> int:
    """The device address of an array's first element."""
    return int(array.data.ptr if is_on_device(array) else array.__array_interface__["data"][0])


def byte_range(array: Any) -> tuple[int, int]:
    """The addresses of the array's first byte and of the byte after its last."""
    start = address_of(array)
    if not array.size:
        return start, start
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    low = start + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + array.itemsize


def may_overlap(first: Any, second: Any) -> bool:
    (low, high), (other_low, other_high) = byte_range(first), byte_range(second)
    are_together = is_on_device(first) == is_on_device(second)
    return are_together and max(low, other_low) < min(high, other_high)
