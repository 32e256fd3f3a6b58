"""Lowering of NumPy's elementwise functions and reductions, as functions and as methods."""

from __future__ import annotations

import operator
from functools import cache, partial, reduce

import numpy as np

from autopar.analysis.common.reasons import WARNS
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, TRUE, ZERO, cast, is_finite, is_nan, op, select
from autopar.analysis.ir.types import NUMPY_KINDS, PYTHON_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, registry, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.fp_checks import watch_floats
from autopar.analysis.lowering.core.refusals import MixedTypes, NumpyForm
from autopar.analysis.lowering.core.registry import (
    FUNCTIONS,
    METHODS,
    Handler,
    function,
    method,
    takes_sequences,
)
from autopar.analysis.lowering.core.values import (
    NONE,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
    python_bool,
    python_float,
)
from autopar.analysis.lowering.core.zero_dim import ZeroDim
from autopar.analysis.lowering.numpy import (
    elementwise,
    masked_reductions,
    products,
    reductions,
    reshaping,
    searching,
    statistics,
    ufuncs,
)
from autopar.analysis.lowering.python import operators

_EXACT_POWERS = 22  # of ten, in a float


def _ufunc(
    ufunc: np.ufunc, b: Builder, *operands: Value, out: Value = NONE, where: Value | None = None
) -> Value:
    if len(operands) == ufunc.nin + 1 and out is NONE:
        operands, out = operands[:-1], operands[-1]
    if out is NONE and where is None:
        if ufunc.nout == 1:
            return elementwise.apply(b, ufunc, operands)
        given = [arrays.materialise(b, operand) for operand in operands]
        return TupleValue(tuple(elementwise.apply(b, ufunc, given, k) for k in range(ufunc.nout)))
    out = arrays.materialise(b, out)
    if not isinstance(out, View) or ufunc.nout > 1:
        raise NumpyForm(f"`out` is {out.describe()}")
    if where:
        return elementwise.apply_where(b, ufunc, operands, out, where)
    return elementwise.apply_into(b, ufunc, operands, out)


@cache
def _handler_for(ufunc: np.ufunc) -> Handler:
    return partial(_ufunc, ufunc)


def _any_ufunc(thing: object) -> Handler | None:
    return _handler_for(thing) if isinstance(thing, np.ufunc) and ufuncs.is_known(thing) else None


def _outer(ufunc: np.ufunc, b: Builder, a: Value, other: Value, /) -> Value:
    left, right = elementwise.as_array(b, a), elementwise.as_array(b, other)
    if left.ndim > 1 or right.ndim > 1:
        raise NumpyForm("an outer product is compiled for vectors only")
    column = views.rearranged(left, [Axis(ZERO, 0)], (*left.shape, ONE))
    return elementwise.apply(b, ufunc, [column, right])


def _accumulate(
    ufunc: np.ufunc, b: Builder, array: Value, axis: Value = known(0), dtype: Value = NONE
) -> Value:
    return reductions.accumulate(ufunc, b, array, axis, dtype)


def _cumulative(
    ufunc: np.ufunc, b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE
) -> Value:
    array = reshaping.in_a_row(b, elementwise.as_array(b, a)) if axis is NONE else a
    return reductions.accumulate(ufunc, b, array, axis, dtype)


def _product(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = known(False)
) -> Value:
    return reductions.total(b, a, axis, dtype, keepdims=keepdims, name="mul")


def _with_out(
    handler: Handler,
    name: str,
    b: Builder,
    /,
    *arguments: Value,
    out: Value = NONE,
    **keywords: Value,
) -> Value:
    result = registry.apply(handler, name, b, arguments, keywords)
    if out is NONE:
        return result
    # With another dtype, `out` would change the type that NumPy computes in.
    array = result if isinstance(result, ArrayValue) else None
    if not (array and isinstance(out, View) and (array.kind, array.ndim) == (out.kind, out.ndim)):
        raise NumpyForm(f"`out` is {out.describe()}, and the result is {result.describe()}")
    for length, other in zip(array.shape, out.shape, strict=True):
        elementwise.require_equal(b, length, other)
    arrays.assign(b, out, array)
    return out


def _reduction(name: str, b: Builder, /, *arguments: Value, **keywords: Value) -> Value:
    handler = _REDUCTIONS[name]
    if "where" in keywords or "initial" in keywords:
        handler = _MASKED_REDUCTIONS[name]
    return _with_out(handler, name, b, *arguments, **keywords)


def _reduce(
    handler: Handler,
    b: Builder,
    array: Value,
    axis: Value = known(0),
    *,
    keepdims: Value = known(False),
) -> Value:
    return handler(b, array, axis, keepdims=keepdims)


def _as_elements(
    b: Builder, operands: list[ArrayValue | Masked | Scalar], kind: ScalarType
) -> list[elementwise.Operand]:
    def number(value: Scalar) -> Expr:
        if kind.is_integer:
            b.replay_unless(scalars.fits(value.expr, kind), f"a number does not fit {kind.value}")
        return watch_floats(b, b.let(cast(value.expr, kind)), value.expr)

    return [
        number(o) if isinstance(o, Scalar) else elementwise.converted(b, o, kind) for o in operands
    ]


@function(np.where)
def _where(
    b: Builder, condition: Value, x: Value | None = None, y: Value | None = None, /
) -> Value:
    if x is None:
        return searching.nonzero(b, condition)
    if y is None:
        raise NumpyForm("np.where needs both choices, or neither")
    test, *choices = (elementwise.as_operand(b, value) for value in (condition, x, y))
    kind = elementwise.promoted(choices)
    operands = [test.expr if isinstance(test, Scalar) else test, *_as_elements(b, choices, kind)]

    def choose(*each: Expr) -> Expr:
        return b.let(select(cast(each[0], ScalarType.BOOL), *each[1:]))

    numbers = [operand for operand in operands if isinstance(operand, Expr)]
    if len(numbers) == len(operands):
        return ZeroDim.of(numpy_scalar(choose(*numbers)))
    return elementwise.combine(b, kind, choose, operands)


@takes_sequences
@function(np.select)
def _select(b: Builder, condlist: Value, choicelist: Value, default: Value = known(0)) -> Value:
    if not (isinstance(condlist, TupleValue) and isinstance(choicelist, TupleValue)):
        raise NumpyForm("np.select is compiled for conditions and choices that are written out")
    tests = [elementwise.as_array(b, item) for item in condlist.items]
    if len(tests) != len(choicelist.items) or {test.kind for test in tests} != {ScalarType.BOOL}:
        raise NumpyForm("np.select needs one array of bools for each choice")
    choices: list[ArrayValue | Masked | Scalar] = [
        item if isinstance(item, Scalar) else elementwise.as_array(b, item)
        for item in (*choicelist.items, default)
    ]
    kind = elementwise.promoted(choices)

    def choose(*elements: Expr) -> Expr:
        pairs = list(zip(elements[: len(tests)], elements[len(tests) : -1], strict=True))
        return reduce(
            lambda rest, pair: b.let(select(pair[0], pair[1], rest)), pairs[::-1], elements[-1]
        )

    chosen = elementwise.combine(b, kind, choose, [*tests, *_as_elements(b, choices, kind)])
    assert isinstance(chosen, ArrayValue)
    return arrays.as_copy(b, chosen, range(chosen.ndim))


def _clip(b: Builder, a: Value, a_min: Value, a_max: Value) -> Value:
    if a_min is NONE or a_max is NONE:
        ufunc, bound = (np.minimum, a_max) if a_min is NONE else (np.maximum, a_min)
        if scalars.is_integer(bound) and isinstance(a, ArrayValue) and a.kind.is_integer:
            b.replay_unless(
                scalars.fits(scalars.as_scalar(b, bound).expr, a.kind), "a bound is out of range"
            )
        return elementwise.apply(b, ufunc, [a, bound])
    operands = [elementwise.as_operand(b, value) for value in (a, a_min, a_max)]
    first = operands[0]
    if isinstance(first, Scalar) and first.tag is None and first.type in PYTHON_KINDS:
        operands[0] = numpy_scalar(first.expr)
    kind = elementwise.promoted(operands)
    if kind.is_complex or kind is ScalarType.BOOL:
        raise NumpyForm(f"np.clip of {kind.value} is not compiled")
    has_fixed_bounds = all(isinstance(bound, Scalar) for bound in operands[1:])

    def clip(element: Expr, low: Expr, high: Expr) -> Expr:
        if kind.is_integer or not has_fixed_bounds:
            return ufuncs.LOOPS[np.minimum](
                b, b.let(ufuncs.LOOPS[np.maximum](b, element, low)), high
            )
        # NumPy's loop for fixed bounds keeps the sign of a zero that equals a bound.
        raised = b.let(select(op("or", op("lt", element, low), is_nan(low)), low, element))
        return select(op("or", op("lt", high, raised), is_nan(high)), high, raised)

    elements = _as_elements(b, operands, kind)
    numbers = [element for element in elements if isinstance(element, Expr)]
    if len(numbers) == len(elements):
        return numpy_scalar(b.let(clip(*numbers)))
    return elementwise.combine(b, kind, lambda *each: b.let(clip(*each)), elements)


def _clip_method(b: Builder, a: Value, min: Value = NONE, max: Value = NONE) -> Value:
    return _clip(b, a, min, max)


@function(np.round, np.around)
@method(ArrayValue, "round")
def _round(b: Builder, a: Value, decimals: Value = known(0)) -> Value:
    operand, places = elementwise.as_operand(b, a), scalars.as_constant(b, decimals)
    if (
        not elementwise.promoted([operand]).is_float
        or type(places) is not int
        or abs(places) > _EXACT_POWERS
    ):
        raise NumpyForm("np.round is compiled for floats only")
    if not places:
        return elementwise.apply(b, np.rint, [operand])
    if isinstance(operand, ArrayValue) and not views.is_in_c_order(operand):
        raise NumpyForm("np.round to decimals is compiled only in C order")
    scale = known(10.0 ** abs(places))
    there, back = (np.multiply, np.divide) if places > 0 else (np.divide, np.multiply)
    whole = elementwise.apply(b, np.rint, [elementwise.apply(b, there, [operand, scale])])
    return elementwise.apply(b, back, [whole, scale])


@function(np.isclose)
def _isclose(
    builder: Builder,
    /,
    a: Value,
    b: Value,
    rtol: Value = known(1e-5),
    atol: Value = known(1e-8),
    equal_nan: Value = known(False),
) -> Value:
    def call(ufunc: np.ufunc, *operands: Value) -> Value:
        return elementwise.apply(builder, ufunc, operands)

    x, y = (arrays.materialise(builder, elementwise.as_operand(builder, value)) for value in (a, b))
    if isinstance(x, Scalar) and isinstance(y, Scalar):
        raise NumpyForm("np.isclose is compiled for arrays only")
    # Python's own numbers stay Python's here, which decides the type of the comparison.
    if isinstance(y, Scalar) and any(option in PYTHON_KINDS for option in y.types):
        if not set(y.types) <= PYTHON_KINDS.keys():
            raise MixedTypes("the dtype of the result depends on which type a number has")
        y = python_float(scalars.as_float(builder, y))
    elif not elementwise.promoted([elementwise.as_operand(builder, y)]).is_inexact:
        y = call(np.multiply, y, known(1.0))
    for tolerance in (rtol, atol):
        builder.replay_unless(is_finite(scalars.as_float(builder, tolerance)), WARNS)
    size = operators.unary(builder, abs, y)
    binary = partial(operators.binary, builder)
    bound = binary(operator.add, atol, binary(operator.mul, rtol, size))
    gap = call(np.absolute, call(np.subtract, x, y))
    is_near = call(np.bitwise_and, call(np.less_equal, gap, bound), call(np.isfinite, y))
    result = call(np.bitwise_or, is_near, call(np.equal, x, y))
    if scalars.as_constant(builder, equal_nan):
        result = call(
            np.bitwise_or, result, call(np.bitwise_and, call(np.isnan, x), call(np.isnan, y))
        )
    return result


@function(np.allclose)
def _allclose(b: Builder, /, *arguments: Value, **keywords: Value) -> Value:
    flags = registry.apply(_isclose, "np.allclose", b, arguments, keywords)
    return python_bool(scalars.as_scalar(b, reductions.truth("and", b, flags)).expr)


@function(np.array_equal)
def _array_equal(b: Builder, a1: Value, a2: Value) -> Value:
    pair = [elementwise.as_array(b, each) for each in (a1, a2)]
    if pair[0].ndim != pair[1].ndim:
        return known(False)
    for first, second in zip(pair[0].shape, pair[1].shape, strict=True):
        elementwise.require_equal(b, first, second)
    are_equal = reductions.truth("and", b, elementwise.apply(b, np.equal, pair))
    return python_bool(scalars.as_scalar(b, are_equal).expr)


@function(np.nan_to_num)
def _nan_to_num(
    b: Builder, x: Value, *, nan: Value = known(0.0), posinf: Value = NONE, neginf: Value = NONE
) -> Value:
    array = elementwise.as_array(b, x)
    if not array.kind.is_float:
        raise NumpyForm("np.nan_to_num is compiled for floats only")
    largest = float(np.finfo(array.kind.dtype).max)
    given = (
        nan,
        known(largest) if posinf is NONE else posinf,
        known(-largest) if neginf is NONE else neginf,
    )
    stand_ins = [scalars.as_element(b, value, array.kind) for value in given]

    def cleaned(element: Expr) -> Expr:
        tests = (is_nan(element), op("eq", element, np.inf), op("eq", element, -np.inf))
        pairs = zip(tests, stand_ins, strict=True)
        return reduce(lambda rest, pair: b.let(select(pair[0], pair[1], rest)), pairs, element)

    result = elementwise.combine(b, array.kind, cleaned, [array])
    assert isinstance(result, ArrayValue)
    return arrays.as_copy(b, result, views.kept_order(b, array))


def _part(name: str, b: Builder, val: Value) -> Value:
    handler = registry.member(registry.ATTRIBUTES, val, name)
    if handler is None:
        raise NumpyForm(f"np.{name} of {val.describe()} is not compiled")
    return handler(b, val)


@function(np.angle)
def _angle(b: Builder, z: Value) -> Value:
    array = elementwise.as_array(b, z)
    if not array.kind.is_complex:
        return elementwise.apply(b, np.arctan2, [known(0), array])
    view = arrays.in_memory(b, array)
    return elementwise.apply(b, np.arctan2, [_part("imag", b, view), _part("real", b, view)])


def _scalar_type(kind: ScalarType, b: Builder, value: Value = known(0), /) -> Value:
    def convert(number: Scalar) -> Scalar:
        if number.type in PYTHON_KINDS:
            return numpy_scalar(scalars.as_element(b, number, kind))
        if kind.is_signed:
            # NumPy wraps or raises here, depending on its version.
            in_range = scalars.fits(number.expr, kind) if scalars.is_integer(number) else None
            b.replay_unless(in_range or TRUE, f"a number does not fit {kind.value}")
        return numpy_scalar(
            scalars.convert_element(b, cast(number.expr, NUMPY_KINDS[number.type]), kind)
        )

    return scalars.for_each_type(b, convert, scalars.as_scalar(b, value))


_REDUCTIONS: dict[str, Handler] = {
    "sum": reductions.total,
    "prod": _product,
    "mean": reductions.mean,
    "var": reductions.variance,
    "std": reductions.deviation,
    "min": partial(reductions.extreme, "min"),
    "max": partial(reductions.extreme, "max"),
    "argmin": partial(reductions.position_of_extreme, "min"),
    "argmax": partial(reductions.position_of_extreme, "max"),
    "any": partial(reductions.truth, "or"),
    "all": partial(reductions.truth, "and"),
    "cumsum": partial(_cumulative, np.add),
    "cumprod": partial(_cumulative, np.multiply),
}
_MASKED_REDUCTIONS = {
    name: partial(masked_reductions.reduce_where, name, plain)
    for name, plain in _REDUCTIONS.items()
}
for _name in _REDUCTIONS:
    FUNCTIONS[getattr(np, _name)] = partial(_reduction, _name)
    METHODS[ArrayValue, _name] = METHODS[Masked, _name] = partial(_reduction, _name)
for _name, _stand_in in (("prod", 1), ("cumsum", 0), ("cumprod", 1)):
    FUNCTIONS[getattr(np, f"nan{_name}")] = partial(
        statistics.with_nan_as, _stand_in, _REDUCTIONS[_name]
    )
for _name, _reduced in (
    ("sum", np.add),
    ("prod", np.multiply),
    ("min", np.minimum),
    ("max", np.maximum),
    ("any", np.logical_or),
    ("all", np.logical_and),
):
    FUNCTIONS[_reduced, "reduce"] = partial(_reduce, _REDUCTIONS[_name])
registry.FINDERS.append(_any_ufunc)
for _each in ufuncs.LOOPS:
    FUNCTIONS[_each] = partial(_ufunc, _each)
    if _each.nin == 2:
        FUNCTIONS[_each, "outer"] = partial(_outer, _each)
for _each in (np.add, np.multiply, np.maximum, np.minimum):
    FUNCTIONS[_each, "accumulate"] = partial(_accumulate, _each)
for _type, _kind in NUMPY_KINDS.items():
    FUNCTIONS[_type] = partial(_scalar_type, _kind)
FUNCTIONS.update(
    {
        np.amin: FUNCTIONS[np.min],
        np.amax: FUNCTIONS[np.max],
        np.count_nonzero: reductions.count_nonzero,
        np.clip: partial(_with_out, _clip, "np.clip"),
        np.real: partial(_part, "real"),
        np.imag: partial(_part, "imag"),
        np.dot: products.dot,
        np.matmul: products.matmul,
        np.vecdot: products.vecdot,
        np.outer: partial(_outer, np.multiply),
    }
)
METHODS[ArrayValue, "clip"] = partial(_with_out, _clip_method, "clip")
METHODS[ArrayValue, "dot"] = METHODS[Masked, "dot"] = products.dot
for _name in ("conj", "conjugate"):
    METHODS[ArrayValue, _name] = partial(_ufunc, np.conjugate)
