"""NumPy's elementwise functions and reductions, as functions and as methods."""

from __future__ import annotations

from functools import partial

import numpy as np

from autopar.analysis.algebra import ONE, TRUE, ZERO, cast, is_nan, negate, op, select
from autopar.analysis.ir import Expr
from autopar.analysis.kinds import NUMPY_KINDS, PYTHON_KINDS, Kind
from autopar.analysis.lowering import arrays, elementwise, reductions, scalars, ufuncs, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.library import FUNCTIONS, METHODS, Handler, function, method
from autopar.analysis.lowering.values import (
    NONE,
    ArrayValue,
    Axis,
    Masked,
    Scalar,
    Unsupported,
    Value,
    View,
    known,
    numpy_scalar,
)


def _ufunc(ufunc: np.ufunc, b: Builder, *operands: Value, out: Value = NONE) -> Value:
    if len(operands) == ufunc.nin + 1 and out is NONE:
        operands, out = operands[:-1], operands[-1]
    if out is NONE:
        return elementwise.apply(b, ufunc, operands)
    if not isinstance(out, View):
        raise Unsupported(f"`out` is {out.describe()}")
    return elementwise.apply_into(b, ufunc, operands, out)


def _outer(ufunc: np.ufunc, b: Builder, a: Value, other: Value, /) -> Value:
    left, right = elementwise.as_array(b, a), elementwise.as_array(b, other)
    if left.ndim > 1 or right.ndim > 1:
        raise Unsupported("an outer product is compiled for vectors only")
    column = views.rearranged(left, [Axis(ZERO, 0)], (*left.shape, ONE))
    return elementwise.apply(b, ufunc, [column, right])


def _accumulate(
    ufunc: np.ufunc, b: Builder, array: Value, axis: Value = known(0), dtype: Value = NONE
) -> Value:
    return reductions.accumulate(ufunc, b, array, axis, dtype)


def _cumulative(
    ufunc: np.ufunc, b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE
) -> Value:
    return reductions.accumulate(ufunc, b, a, axis, dtype)


def _product(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = known(False)
) -> Value:
    return reductions.total(b, a, axis, dtype, keepdims=keepdims, name="mul")


def _without_nan(handler: Handler, b: Builder, a: Value) -> Value:
    array = arrays.in_memory(b, elementwise.as_array(b, a))
    is_number = elementwise.combine(b, Kind.BOOL, lambda element: negate(is_nan(element)), [array])
    assert isinstance(is_number, ArrayValue)
    return handler(b, Masked(array, is_number))


def _promoted(operands: list[ArrayValue | Masked | Scalar]) -> Kind:
    """The dtype that NumPy gives a mixture of these. Python's numbers adapt to the rest."""
    options = [
        o.types if isinstance(o, Scalar) else (elementwise.kind_of(o).dtype.type,) for o in operands
    ]
    dtypes = {
        np.result_type(*(types[k % len(types)](0) for types in options))
        for k in range(max(map(len, options)))
    }
    if len(dtypes) > 1:
        raise Unsupported("the dtype of the result depends on which type a number has")
    return NUMPY_KINDS[dtypes.pop().type]


def _as_elements(
    b: Builder, operands: list[ArrayValue | Masked | Scalar], kind: Kind
) -> list[elementwise.Operand]:
    def number(value: Scalar) -> Expr:
        if kind.is_integer:
            b.replay_unless(scalars.fits(value.expr, kind), f"a number does not fit {kind.value}")
        return scalars.watch_floats(b, b.let(cast(value.expr, kind)), value.expr)

    return [
        number(o) if isinstance(o, Scalar) else elementwise.converted(b, o, kind) for o in operands
    ]


@function(np.where)
def _where(b: Builder, condition: Value, x: Value, y: Value, /) -> Value:
    test, *choices = (elementwise.as_operand(b, value) for value in (condition, x, y))
    if all(isinstance(operand, Scalar) for operand in (test, *choices)):
        raise Unsupported("np.where of three numbers gives a 0-d array")
    kind = _promoted(choices)
    operands = [test.expr if isinstance(test, Scalar) else test, *_as_elements(b, choices, kind)]
    return elementwise.combine(
        b, kind, lambda c, p, q: b.let(select(cast(c, Kind.BOOL), p, q)), operands
    )


@function(np.clip)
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
    kind = _promoted(operands)
    if kind.is_complex or kind is Kind.BOOL:
        raise Unsupported(f"np.clip of {kind.value} is not compiled")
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


@method(ArrayValue, "clip")
def _clip_method(b: Builder, a: Value, min: Value = NONE, max: Value = NONE) -> Value:
    return _clip(b, a, min, max)


@function(np.round, np.around)
@method(ArrayValue, "round")
def _round(b: Builder, a: Value) -> Value:
    operand = elementwise.as_operand(b, a)
    if not _promoted([operand]).is_float:
        raise Unsupported("np.round is compiled for floats only")
    return elementwise.apply(b, np.rint, [operand])


def _scalar_type(kind: Kind, b: Builder, value: Value = known(0), /) -> Value:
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
    "dot": reductions.dot,
    "cumsum": partial(_cumulative, np.add),
    "cumprod": partial(_cumulative, np.multiply),
}
for _name, _handler in _REDUCTIONS.items():
    FUNCTIONS[getattr(np, _name)] = METHODS[ArrayValue, _name] = METHODS[Masked, _name] = _handler
for _name in ("sum", "mean", "var", "std"):
    FUNCTIONS[getattr(np, f"nan{_name}")] = partial(_without_nan, _REDUCTIONS[_name])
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
        np.amin: _REDUCTIONS["min"],
        np.amax: _REDUCTIONS["max"],
        np.count_nonzero: reductions.count_nonzero,
        np.linalg.norm: reductions.norm,
        np.matmul: reductions.dot,
        np.outer: partial(_outer, np.multiply),
    }
)
for _name in ("conj", "conjugate"):
    METHODS[ArrayValue, _name] = partial(_ufunc, np.conjugate)
