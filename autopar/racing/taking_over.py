"""`@autopar` on top of `@numba.njit(parallel=True)`: the loops get threads only where that is safe.

The answer is the one that Numba gives with `parallel=False`. So the function becomes a call of such
a twin, which a region inlines if it can be sure of the same answer.
"""

from __future__ import annotations

import sys
import weakref
from types import FunctionType
from typing import Any

from autopar.racing.forwarding import forwarder
from autopar.racing.numba_rules import has_ranges, is_dispatcher, is_parallel

_COPIED = ("__module__", "__qualname__", "__doc__", "__annotations__")

taken_over: weakref.WeakSet[FunctionType] = weakref.WeakSet()
"""The plain functions whose parallel loops Numba no longer runs."""


def stand_in_for(jitted: Any) -> FunctionType | None:
    """None for anything but a jitted function with parallel loops of its own."""
    if not (is_dispatcher(jitted) and is_parallel(jitted) and has_ranges(jitted.py_func)):
        return None
    plain, twin = jitted.py_func, _serial_twin(jitted)
    function = forwarder(plain, twin)
    for attribute in _COPIED:
        setattr(function, attribute, getattr(plain, attribute))
    # With its type, other jitted functions can go on calling it.
    vars(function).update(py_func=plain, _numba_type_=twin._numba_type_)
    taken_over.add(plain)
    return function


def _serial_twin(jitted: Any) -> Any:
    # It has no cache, as Numba's would hand it the parallel code. Fast math has no one answer.
    options = {
        name: value
        for name, value in jitted.targetoptions.items()
        if name not in ("parallel", "fastmath")
    }
    signatures = None if jitted._can_compile else list(jitted.nopython_signatures)
    return sys.modules["numba"].jit(signatures, locals=jitted.locals, **options)(jitted.py_func)
