"""Lowering of the parts of `math` and `cmath` that are not the C library's own functions."""

from __future__ import annotations

import cmath
import itertools
import math
import operator
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    all_of,
    any_of,
    cast,
    is_finite,
    is_infinite,
    is_nan,
    negate,
    op,
    select,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import prelude
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import FUNCTIONS, function
from autopar.analysis.lowering.core.values import (
    Constant,
    Scalar,
    TupleValue,
    Value,
    known,
    python_bool,
    python_float,
    python_int,
)
from autopar.analysis.lowering.numpy import external
from autopar.analysis.lowering.python import operators, python_numbers
from autopar.analysis.lowering.stdlib import formulas

_EXTREME = "an argument is extreme, or outside its function's domain"
_REALS = [*(math.tan(k) * 10.0 ** (k % 3) for k in range(1, 150)), 0.5, 1.5, 2.0, 7.0, 23.0, 150.5]
_COMPLEX = [
    *(complex(math.tan(k), math.tan(k * k)) for k in range(1, 120)),
    *itertools.starmap(complex, itertools.product((-3.0, -1.0, -0.0, 0.0, 0.5, 2.0), repeat=2)),
]
_WIDEST_SHIFT = 5000  # which takes any float to zero or to infinity


@cache
def _is_as_known(own: Callable[..., Any], formula: Callable[..., Any], kind: type) -> bool:
    """Versions of CPython differ, and its C compiler may have fused a product with a sum."""
    numbers: list[Any] = _REALS if kind is float else _COMPLEX
    pairs = itertools.product(numbers[::6], numbers[-41::4])
    for arguments in pairs if formula.__code__.co_argcount == 2 else zip(numbers, strict=True):
        result = formula(*arguments)
        if cmath.isfinite(result) and repr(result) != repr(own(*arguments)):
            return False
    return True


def _as_complex(b: Builder, z: Value) -> Expr:
    return b.let(cast(scalars.as_scalar(b, z).expr, ScalarType.C128))


def _by_formula(
    own: Callable[..., Any], formula: Callable[..., Any], kind: type, b: Builder, *arguments: Value
) -> Scalar:
    if len(arguments) != formula.__code__.co_argcount:
        raise OpaqueCall(f"`{own.__name__}` is given {len(arguments)} arguments")
    if not _is_as_known(own, formula, kind):
        b.refuse_if_exact(f"`{own.__name__}` in this build of Python")
    convert = scalars.as_float if kind is float else _as_complex
    given = [Scalar(convert(b, argument), (kind,)) for argument in arguments]
    with b.only_if(FALSE):  # a formula keeps to the domains of its steps
        result = scalars.as_scalar(b, prelude.run(b, formula, *given)).expr
    b.replay_unless(is_finite(result), _EXTREME)
    return Scalar(result, (kind,))


for _name in ("gamma", "lgamma", "remainder"):
    _own = getattr(math, _name)
    FUNCTIONS[_own] = partial(_by_formula, _own, getattr(formulas, _name), float)
_TRIGONOMETRIC = map("".join, itertools.product(("", "a"), ("sin", "cos", "tan"), ("", "h")))
for _name in ("sqrt", "log10", *_TRIGONOMETRIC):
    _own = getattr(cmath, _name)
    FUNCTIONS[_own] = partial(_by_formula, _own, getattr(formulas, _name), complex)
FUNCTIONS[python_numbers.complex_power] = partial(_by_formula, pow, formulas.power, complex)


@function(cmath.log)
def _log(b: Builder, z: Value, base: Value | None = None, /) -> Value:
    natural = _by_formula(cmath.log, formulas.log, complex, b, z)
    if base is None:
        return natural
    divisor = _by_formula(cmath.log, formulas.log, complex, b, base)
    b.replay_unless(op("ne", divisor.expr, 0), _EXTREME)
    return operators.binary(b, operator.truediv, natural, divisor)


@function(cmath.polar)
def _polar(b: Builder, z: Value, /) -> Value:
    size = python_numbers.modulus(b, _as_complex(b, z))
    b.replay_unless(is_finite(size), _EXTREME)
    return TupleValue((python_float(size), b.call(Constant(cmath.phase), [z], {})))


def _test(test: Callable[[Expr], Expr], b: Builder, z: Value, /) -> Value:
    return python_bool(b.let(test(_as_complex(b, z))))


for _own, _is_so in (
    (cmath.isnan, is_nan),
    (cmath.isinf, is_infinite),
    (cmath.isfinite, is_finite),
):
    FUNCTIONS[_own] = partial(_test, _is_so)


@function(cmath.isclose)
def _isclose(
    builder: Builder,
    a: Value,
    b: Value,
    *,
    rel_tol: Value = known(1e-9),
    abs_tol: Value = known(0.0),
) -> Value:
    x, y = _as_complex(builder, a), _as_complex(builder, b)
    relative, absolute = scalars.as_float(builder, rel_tol), scalars.as_float(builder, abs_tol)
    is_valid = all_of(negate(op("lt", tolerance, 0)) for tolerance in (relative, absolute))
    builder.replay_unless(is_valid, "a tolerance is negative")
    gap, *sizes = (python_numbers.modulus(builder, z) for z in (builder.op("sub", x, y), x, y))
    limits = (absolute, *(builder.op("mul", relative, size) for size in sizes))
    are_bounded = negate(op("or", is_infinite(x), is_infinite(y)))
    is_near = op("and", are_bounded, any_of(op("le", gap, limit) for limit in limits))
    return python_bool(builder.let(op("or", op("eq", x, y), is_near)))


def _as_numpy_does(b: Builder, ufunc: np.ufunc, *operands: Expr) -> tuple[Expr, ...]:
    """For the functions that have one right result. `math` warns of nothing."""
    with b.only_if(FALSE):
        kinds = (ScalarType.F64, ScalarType.I32)[: ufunc.nout]
        return external.on_numbers(b, ufunc, operands, kinds, {})


@function(math.ldexp)
def _ldexp(b: Builder, x: Value, i: Value, /) -> Value:
    if not set(scalars.as_scalar(b, i).types) <= {int, bool}:
        raise OpaqueCall("math.ldexp takes only Python's own int")
    number, count = scalars.as_float(b, x), scalars.as_index(b, i)
    shift = op("max", op("min", count, _WIDEST_SHIFT), -_WIDEST_SHIFT)
    (result,) = _as_numpy_does(b, np.ldexp, number, b.let(cast(shift, ScalarType.I32)))
    b.replay_unless(is_finite(result), _EXTREME)
    return python_float(result)


@function(math.frexp)
def _frexp(b: Builder, x: Value, /) -> Value:
    fraction, exponent = _as_numpy_does(b, np.frexp, scalars.as_float(b, x))
    b.replay_unless(is_finite(fraction), _EXTREME)
    return TupleValue((python_float(fraction), python_int(cast(exponent, ScalarType.I64))))


@function(math.nextafter)
def _nextafter(b: Builder, x: Value, y: Value, /) -> Value:
    start, end = scalars.as_float(b, x), scalars.as_float(b, y)
    (result,) = _as_numpy_does(b, np.nextafter, start, end)
    return python_float(b.let(select(op("eq", start, end), end, result)))


@function(math.ulp)
def _ulp(b: Builder, x: Value, /) -> Value:
    size = b.op("abs", scalars.as_float(b, x))
    b.replay_unless(op("lt", size, sys.float_info.max), _EXTREME)
    return python_float(_as_numpy_does(b, np.spacing, size)[0])
