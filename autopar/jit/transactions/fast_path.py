"""The fast path, for kernels that take microseconds and write nothing but arrays.

Signals can wait for those, so they need no deadline, and small arrays are simply copied.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autopar.jit.transactions import contention
from autopar.jit.transactions.undo import SMALL_BYTES

MOST_WORK = 400_000  # simple instructions


def can_copy(arrays: Sequence[Any]) -> bool:
    """Whether they are small, and no other code could write them, or see what is rolled back."""
    for array in arrays:
        if array.nbytes > SMALL_BYTES:
            return False
    return not contention.survey()[1]


def run_with_copies(run: Callable[..., Any], inputs: Sequence[Any], arrays: Sequence[Any]) -> Any:
    """The kernel's result. Unless it got to its end, the arrays are as they were."""
    copies, result = [array.copy("K") for array in arrays], None
    try:
        result = run(None, *inputs)
    finally:
        if result is None or result[0] < 0:
            for array, copy in zip(arrays, copies, strict=True):
                array[...] = copy
    return result
