"""Lowering of NumPy's index tricks: `np.mgrid`, `np.ogrid`, `np.r_` and `np.c_`."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, all_of, between, cast, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import MixedTypes, NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS, SUBSCRIPTS
from autopar.analysis.lowering.core.values import (
    NONE,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    known,
    python_float,
)
from autopar.analysis.lowering.numpy import concatenate, elementwise, reshaping
from autopar.analysis.lowering.python import operators

_WHOLE, _FRACTIONAL = frozenset({int, np.int64}), frozenset({float, np.float64})
_EXTREME = "the bounds of a range are extreme"
_FAR = 1 << 31


@dataclass(frozen=True)
class _Ticks:
    """The points along one axis of a grid."""

    start: Value
    step: Value
    count: Expr
    is_whole: bool

    def points(self, b: Builder, kind: ScalarType) -> ArrayValue:
        numbers = views.lazy_array(b, kind, (self.count,), (0,), lambda i: b.let(cast(i[0], kind)))
        scaled = elementwise.apply(b, np.multiply, [numbers, self.step])
        return elementwise.as_array(b, elementwise.apply(b, np.add, [scaled, self.start]))


def _is_whole(bound: Value) -> bool:
    types = set(bound.types) if isinstance(bound, Scalar) else {object}
    if not types <= _WHOLE | _FRACTIONAL:
        raise NumpyForm(f"a bound of a grid is {bound.describe()}")
    if not (types <= _WHOLE or types <= _FRACTIONAL):
        raise MixedTypes("the dtype of the result depends on which type a number has")
    return types <= _WHOLE


def _has_a_count(key: SliceValue) -> bool:
    """Whether its step is imaginary, as in `0:1:50j`."""
    return isinstance(key.step, Scalar) and key.step.types == (complex,)


def _ticks(b: Builder, key: Value) -> _Ticks:
    if not isinstance(key, SliceValue):
        raise NumpyForm(f"a grid is indexed with {key.describe()}")
    start = known(0) if key.start is NONE else key.start
    step = known(1) if key.step is NONE else key.step
    bounds = [start, key.stop, *[step] * (not _has_a_count(key))]
    whole = [bound for bound in bounds if _is_whole(bound)]
    views.insist(b, all_of(between(-_FAR, scalars.as_index(b, n), _FAR) for n in whole), _EXTREME)
    reach = operators.binary(b, operator.sub, key.stop, start)
    if _has_a_count(key):
        number = scalars.as_scalar(b, step).expr
        b.replay_unless(op("eq", op("real", number), 0), _EXTREME)
        count = _as_count(b, b.op("abs", op("imag", number)), 2)
        gaps = python_float(b.op("sub", cast(count, ScalarType.F64), 1.0))
        return _Ticks(start, operators.binary(b, operator.truediv, reach, gaps), count, False)
    if len(whole) == len(bounds):
        distance, stride = scalars.as_index(b, reach), scalars.as_index(b, step)
        views.insist(b, op("ne", stride, 0), _EXTREME)
        count = b.op("neg", b.op("floordiv", b.op("neg", distance), stride))
        views.insist(b, op("le", 0, count), _EXTREME)
        return _Ticks(start, step, count, True)
    b.replay_unless(op("ne", scalars.as_float(b, step), 0), _EXTREME)
    steps = scalars.as_float(b, operators.binary(b, operator.truediv, reach, step))
    return _Ticks(start, step, _as_count(b, b.op("ceil", steps), 0), False)


def _as_count(b: Builder, number: Expr, least: int) -> Expr:
    b.replay_unless(between(float(least), number, float(_FAR)), _EXTREME)
    count = cast(number, ScalarType.I64)
    return b.read(count, "count") if count.variables else count


def _grid(is_sparse: bool, b: Builder, key: Value) -> Value:
    if isinstance(key, SliceValue) and not _has_a_count(key):
        steps = [] if key.step is NONE else [key.step]
        return FUNCTIONS[np.arange](
            b, known(0) if key.start is NONE else key.start, key.stop, *steps
        )
    every = [_ticks(b, part) for part in reshaping.items_of(key)]
    if not every:
        raise NumpyForm("a grid has no axes")
    kind = ScalarType.I64 if all(ticks.is_whole for ticks in every) else ScalarType.F64
    vectors = [ticks.points(b, kind) for ticks in every]
    if isinstance(key, SliceValue):
        return vectors[0]
    order = range(len(every))
    if is_sparse:
        lines = (
            reshaping.with_new_axes(arrays.in_memory(b, vector), [k for k in order if k != axis])
            for axis, vector in enumerate(vectors)
        )
        return TupleValue(tuple(lines))
    shape = [ticks.count for ticks in every]
    planes = [
        views.rearranged(arrays.in_memory(b, vector), [Axis(ZERO, axis)], shape)
        for axis, vector in enumerate(vectors)
    ]
    return concatenate.stacked(b, planes, 0, range(len(shape) + 1))


def _joined(is_columns: bool, b: Builder, key: Value) -> Value:
    """Unlike `np.hstack`, these let Python's numbers adapt to the dtype of the arrays."""
    items = [
        item if isinstance(item, Scalar) else elementwise.as_array(b, item)
        for item in reshaping.items_of(key)
    ]
    if not items or (is_columns and any(isinstance(i, Scalar) or i.ndim > 2 for i in items)):
        raise NumpyForm("this use of np.r_ or np.c_ is not compiled")
    kind = elementwise.promoted(items)

    def piece(item: ArrayValue | Scalar) -> ArrayValue:
        if isinstance(item, Scalar):
            return elementwise.filled(
                b, item, views.lazy_array(b, kind, (ONE,), (0,), lambda _: ONE)
            )
        array = elementwise.as_array(b, elementwise.converted(b, item, kind))
        return reshaping.with_new_axes(array, [1]) if is_columns and array.ndim == 1 else array

    return concatenate.joined(b, list(map(piece, items)), int(is_columns))


SUBSCRIPTS.update(
    {
        np.mgrid: partial(_grid, False),
        np.ogrid: partial(_grid, True),
        np.r_: partial(_joined, False),
        np.c_: partial(_joined, True),
    }
)
