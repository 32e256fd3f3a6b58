"""Lowering of Numba's `prange` and `pndindex`, as plain ranges with a hint to parallelise."""

from __future__ import annotations

import numpy as np

from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.registry import named
from autopar.analysis.lowering.core.values import Constant, Value

DISPATCHER = "numba.core.registry", "CPUDispatcher"
PRANGE, PNDINDEX = (("numba.misc.special", name) for name in ("prange", "pndindex"))


@named(*PRANGE)
def _prange(_: object, b: Builder, /, *bounds: Value) -> Value:
    b.pranges.add(b.span.node)
    return b.call(Constant(range), bounds, {})


@named(*PNDINDEX)
def _pndindex(_: object, b: Builder, /, *shape: Value) -> Value:
    b.pranges.add(b.span.node)
    return b.call(Constant(np.ndindex), shape, {})
