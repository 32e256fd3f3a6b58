"""Prediction of the strides that NumPy gives an inner loop, where those decide its bits.

Its vector loops leave operands that run backwards, or that overlap the output, to the C library.
And `np.power` takes shortcuts for an exponent whose stride is zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autopar.analysis.host import inner_loops
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, all_of, disjoint, op
from autopar.analysis.lowering.core import views
from autopar.analysis.lowering.core.array_values import ArrayValue, LazyArray, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import ExactBits
from autopar.analysis.lowering.core.signals import Retry
from autopar.analysis.lowering.core.values import Scalar, Value
from autopar.analysis.lowering.numpy.ufuncs import Loop

_LONGEST_STEP = 1 << 21  # bytes: NumPy's MAX_STEP_SIZE
_OTHER_LOOP = "NumPy rounds an array in this layout in another way"

_Operand = ArrayValue | Masked | Scalar


def vetted(b: Builder, loop: Loop, operands: Sequence[_Operand]) -> Loop:
    """The loop, told of the operands that do not step forward."""
    directions = {1: 0} if loop.ufunc is np.power and isinstance(operands[1], Scalar) else {}
    if not _minds_strides(b, loop, operands):
        return replace(loop, directions=tuple(directions.items()))
    given = [operand for operand in operands if not isinstance(operand, Scalar)]
    for k, operand in enumerate(operands):
        if isinstance(operand, LazyArray) and operand.may_be_reversed:
            if b.inference.eager:
                raise ExactBits(_OTHER_LOOP)
            b.inference.eager = True
            raise Retry
        if not isinstance(operand, View) or operand.kind is not loop.operands[k]:
            continue  # NumPy has it in a buffer
        stride = views.flattened(operand).strides[0]
        if len(given) == 1 == operand.ndim and b.assumptions.sample(op("lt", stride, 0)):
            # A lone vector goes to the loop as it is.
            b.assumptions.assume(op("lt", stride, 0))
            directions[k] = -1
        else:
            _insist(b, _steps_forward(operand))
    return replace(loop, directions=tuple(directions.items()))


def require_apart(b: Builder, loop: Loop, values: Sequence[Value], out: View) -> None:
    """For a result that is written in place."""
    if _minds_strides(b, loop, values):
        target = views.flattened(out)
        sources = (views.flattened(value) for value in values if isinstance(value, View))
        _insist(b, all_of(disjoint(target, source) for source in sources if source != target))
        given = (value for value in values if isinstance(value, View))
        _insist(b, all_of(map(_steps_forward, (out, *given))))


def _minds_strides(b: Builder, loop: Loop, operands: Sequence[Value]) -> bool:
    known = [o.expr if isinstance(o, Scalar) else None for o in operands]
    is_numpy = inner_loops.library_of(loop.ufunc) == "numpy"
    return b.exact and is_numpy and loop.result.is_float and loop.calls_out(b, known)


def _steps_forward(view: View) -> Expr:
    strides, fastest = views.flattened(view).strides, views.memory_order(view.ranks)[-1]
    moving = (stride for stride, n in zip(strides, view.shape, strict=True) if n != ONE)
    return all_of([op("lt", strides[fastest], _LONGEST_STEP), *(op("le", 0, s) for s in moving)])


def _insist(b: Builder, condition: Expr) -> None:
    if b.assumptions.decide(condition) is False:
        raise ExactBits(_OTHER_LOOP)
    views.insist(b, condition, _OTHER_LOOP)
