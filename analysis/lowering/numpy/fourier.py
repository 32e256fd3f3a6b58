"""Lowering of `np.fft`, as calls of its gufuncs' loops."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from autopar.analysis.host import loop_self_check
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    TRUE,
    cast,
    constant,
    integer,
    minus,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, control, fp_checks, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    TupleValue,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, external, products
from autopar.analysis.lowering.numpy.external import Operand
from autopar.analysis.lowering.numpy.reductions import normal_axis
from autopar.analysis.lowering.python import operators

_GUFUNCS = vars(importlib.import_module("numpy.fft._pocketfft_umath"))
_COST_OF_A_POINT = 16


def _transform(
    name: str, b: Builder, a: Value, n: Value = NONE, axis: Value = known(-1), norm: Value = NONE
) -> View:
    array = elementwise.as_array(b, a)
    along = normal_axis(scalars.as_constant(b, axis), array.ndim)
    usual = times(minus(array.shape[along], 1), 2) if name == "irfft" else array.shape[along]
    points = usual if n is NONE else scalars.as_index(b, n)
    views.insist(b, op("lt", 0, op("min", points, array.shape[along])), "a transform has no points")
    real = NUMPY_KINDS[np.result_type(array.kind.part.dtype, 1.0).type]
    wanted = real if name == "irfft" else NUMPY_KINDS[np.result_type(real.dtype, 1j).type]
    factor = _factor(b, scalars.as_constant(b, norm), name.startswith("i"), points, real)
    gufuncs = [_GUFUNCS[k] for k in (("rfft_n_even", "rfft_n_odd") if name == "rfft" else (name,))]
    try:
        dtypes = gufuncs[0].resolve_dtypes(
            (array.kind.dtype, real.dtype if factor else int, wanted.dtype)
        )
    except TypeError:
        raise NumpyForm(f"np.fft.{name} of {array.describe()} is not compiled") from None
    taken, scale, given = (NUMPY_KINDS[dtype.type] for dtype in dtypes)
    external.require_known(loop_self_check.are_transforms_as_known(array.kind.dtype), "transforms")
    length = plus(op("floordiv", points, 2), 1) if name == "rfft" else points
    shape, order = list(array.shape), views.kept_order(b, array)
    shape[along] = length
    source = products.operand_of(b, arrays.in_memory(b, array), taken, is_gufunc=False)
    result = arrays.allocate(b, given, shape, order, name="transformed")
    axes = [*(k for k in order if k != along), along]
    first, last = (arrays.in_memory(b, views.transposed(each, axes)) for each in (source, result))
    scaling = b.let(cast(factor, scale)) if factor else constant(scale, 1)

    def run(gufunc: np.ufunc) -> None:
        operands = [Operand(first, "n"), Operand(scaling), Operand(last, "m")]
        watch = partial(fp_checks.watch_status, b)
        external.on_arrays(b, gufunc, operands, watch, extents=(points, integer(_COST_OF_A_POINT)))

    is_even = op("eq", op("and", points, 1), 0) if name == "rfft" else TRUE
    control.branch(b, is_even, partial(run, gufuncs[0]), partial(run, gufuncs[-1]))
    return arrays.in_memory(b, elementwise.converted(b, result, wanted))


def _factor(
    b: Builder, norm: object, is_inverse: bool, points: Expr, kind: ScalarType
) -> Expr | None:
    if norm not in (None, "backward", "ortho", "forward"):
        raise NumpyForm(f"norm={norm!r} is not compiled")
    count = b.let(cast(points, kind))
    if norm == "ortho":
        return b.op("div", 1, b.op("sqrt", count))
    return b.op("div", 1, count) if is_inverse != (norm == "forward") else None


def _listed(b: Builder, value: Value) -> Sequence[Value]:
    if not isinstance(value, TupleValue):
        raise NumpyForm(f"a transform is given {value.describe()} where a tuple is expected")
    return value.items


def _over_axes(
    name: str, b: Builder, a: Value, s: Value = NONE, axes: Value = NONE, norm: Value = NONE
) -> Value:
    result: ArrayValue = elementwise.as_array(b, a)
    along = [*map(known, range(result.ndim))] if axes is NONE else _listed(b, axes)
    points = [NONE] * len(along) if s is NONE else _listed(b, s)
    numbers = {normal_axis(scalars.as_constant(b, axis), result.ndim) for axis in along}
    is_deprecated = s is not NONE and (axes is NONE or NONE in points)
    if is_deprecated or not len(points) == len(along) == len(numbers) > 0:
        raise NumpyForm("this choice of `s` and `axes` is not compiled")
    others = "ifft" if name.startswith("i") else "fft"
    steps = [*zip([*[others] * (len(along) - 1), name], points, along, strict=True)]
    for each, n, axis in steps if name == "irfft" else reversed(steps):
        result = _transform(each, b, result, n, axis, norm)
    return result


def _over_two_axes(
    name: str,
    b: Builder,
    a: Value,
    s: Value = NONE,
    axes: Value = known((-2, -1)),
    norm: Value = NONE,
) -> Value:
    return _over_axes(name, b, a, s, axes, norm)


def _shifted(sign: int, b: Builder, x: Value, axes: Value = NONE) -> Value:
    array = elementwise.as_array(b, x)
    given = range(array.ndim) if axes is NONE else scalars.as_constant(b, axes)
    along = [normal_axis(k, array.ndim) for k in np.atleast_1d(given)]
    shifts = (python_int(times(op("floordiv", array.shape[k], 2), sign)) for k in along)
    return b.call(Constant(np.roll), [array, TupleValue(tuple(shifts)), known(tuple(along))], {})


def _frequencies(is_real: bool, b: Builder, n: Value, d: Value = known(1.0)) -> Value:
    count = scalars.as_index(b, n)
    views.insist(b, op("lt", 0, count), "a transform has no points")
    span = operators.binary(b, operator.mul, n, scalars.as_scalar(b, d))
    step = operators.binary(b, operator.truediv, known(1.0), span)

    def at(indices: Indices) -> Expr:
        (k,) = indices
        return k if is_real else select(op("lt", times(k, 2), count), k, minus(k, count))

    length = plus(op("floordiv", count, 2), 1) if is_real else count
    numbers = views.lazy_array(b, ScalarType.I64, [length], (0,), at)
    return elementwise.apply(b, np.multiply, [numbers, step])


for _name in ("fft", "ifft", "rfft", "irfft"):
    FUNCTIONS[getattr(np.fft, _name)] = partial(_transform, _name)
    FUNCTIONS[getattr(np.fft, f"{_name}2")] = partial(_over_two_axes, _name)
    FUNCTIONS[getattr(np.fft, f"{_name}n")] = partial(_over_axes, _name)
FUNCTIONS.update(
    {
        np.fft.fftshift: partial(_shifted, 1),
        np.fft.ifftshift: partial(_shifted, -1),
        np.fft.fftfreq: partial(_frequencies, False),
        np.fft.rfftfreq: partial(_frequencies, True),
    }
)
