"""Lowering of the NumPy functions that are only a few calls of others, which NumPy makes too."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, minus, op, plus, times
from autopar.analysis.lowering.containers.frozen_lists import FrozenList
from autopar.analysis.lowering.containers.prelude import helper
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import MAX_TUPLE_LENGTH
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS, function, takes_sequences
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    TupleValue,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.numpy import (
    concatenate,
    elementwise,
    fancy_indexing,
    models,
    products,
)
from autopar.analysis.lowering.numpy.reshaping import axis_of, modest, with_new_axes

_HIGHEST_POWER = 64


@helper
def _sine_over_angle(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    angle = np.where(angle == 0, 1e-20, angle)
    return np.sin(angle) / angle


@function(np.sinc)
def _sinc(b: Builder, x: Value) -> Value:
    operand = elementwise.as_strong(b, x)
    if elementwise.promoted([operand]).is_complex:
        raise NumpyForm("np.sinc of complex numbers is not compiled")
    with models.inside_the_library(b):
        return b.call(Constant(_sine_over_angle), [operand], {})


@function(np.linalg.matrix_power)
def _matrix_power(b: Builder, a: Value, n: Value) -> Value:
    square, count = arrays.in_memory(b, elementwise.as_array(b, a)), scalars.as_constant(b, n)
    if square.ndim < 2 or type(count) is not int or not 2 <= count <= _HIGHEST_POWER:
        raise NumpyForm(
            f"np.linalg.matrix_power of {square.describe()} to {count!r} is not compiled"
        )

    def product(left: Value, right: Value) -> Value:
        return arrays.materialise(b, products.matmul(b, left, right))

    if count == 3:
        return product(product(square, square), square)
    power: Value = square
    result = power if count & 1 else None
    for bit in range(1, count.bit_length()):
        power = product(power, power)
        if count >> bit & 1:
            result = product(result, power) if result else power
    assert result
    return result


def _part(array: ArrayValue, along: int, start: Expr, count: Expr) -> ArrayValue:
    axes = [Axis(start if k == along else ZERO, k) for k in range(array.ndim)]
    shape = [count if k == along else n for k, n in enumerate(array.shape)]
    return views.rearranged(array, axes, shape)


@function(np.split)
def _split(b: Builder, ary: Value, indices_or_sections: Value, axis: Value = known(0)) -> Value:
    count = scalars.as_constant(b, indices_or_sections)
    if not (isinstance(ary, ArrayValue) and type(count) is int and 0 < count <= MAX_TUPLE_LENGTH):
        raise NumpyForm("np.split is compiled for a few equal sections only")
    array, along = arrays.in_memory(b, ary), axis_of(b, axis, ary.ndim)
    length = b.op("floordiv", array.shape[along], count)
    views.insist(b, op("eq", times(length, count), array.shape[along]), "a split is unequal")
    parts = (_part(array, along, times(length, k), length) for k in range(count))
    return FrozenList(tuple(parts), count)


@function(np.insert)
def _insert(b: Builder, arr: Value, obj: Value, values: Value) -> Value:
    vector = arrays.in_memory(b, elementwise.as_array(b, arr))
    number = scalars.as_scalar(b, values)
    if vector.ndim > 1 or elementwise.promoted([vector, number]) is not vector.kind:
        raise NumpyForm("np.insert is compiled for a vector, and a number of its own type")
    (length,), index = vector.shape, modest(b, obj)
    views.insist(b, op("le", op("abs", index), length), "an index is out of bounds")
    place, element = b.op("wrap", index, length), scalars.as_element(b, number, vector.kind)
    new = views.lazy_array(b, vector.kind, (ONE,), (0,), lambda _: element)
    pieces = [_part(vector, 0, ZERO, place), new, _part(vector, 0, place, minus(length, place))]
    return concatenate.joined(b, pieces, 0)


@takes_sequences
@function(np.dstack)
def _dstack(b: Builder, tup: Value) -> Value:
    added = {1: [0, 2], 2: [2]}
    pieces = [with_new_axes(p, added.get(p.ndim, [])) for p in concatenate.pieces_of(b, tup)]
    return concatenate.joined(b, pieces, 2)


def _triangle_indices(
    is_upper: bool, b: Builder, n: Value, k: Value = known(0), m: Value = NONE
) -> Value:
    diagonal = python_int(plus(modest(b, k), -int(is_upper)))
    mask = b.call(Constant(np.tri), [n, m, diagonal], {"dtype": Constant(bool)})
    mask = elementwise.apply(b, np.invert, [mask]) if is_upper else mask
    found = fancy_indexing.nonzero(b, elementwise.as_array(b, mask))
    return TupleValue(tuple(arrays.copy(b, indices) for indices in found))


@function(np.finfo)
def _finfo(b: Builder, dtype: Value) -> Value:
    kind = scalars.as_kind(b, dtype)
    if dtype is NONE or not kind.is_inexact:
        raise NumpyForm(f"np.finfo of {kind.value} is not compiled")
    return Constant(np.finfo(kind.dtype))


FUNCTIONS[np.triu_indices] = partial(_triangle_indices, True)
FUNCTIONS[np.tril_indices] = partial(_triangle_indices, False)
