"""Lowering of the `math` and `cmath` modules."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    ONE,
    all_of,
    any_of,
    cast,
    is_finite,
    is_infinite,
    is_nan,
    minus,
    negate,
    op,
    select,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.core import control, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import FUNCTIONS, function
from autopar.analysis.lowering.core.values import (
    Scalar,
    Value,
    python_bool,
    python_float,
    python_int,
)
from autopar.analysis.lowering.numpy import ufuncs
from autopar.analysis.lowering.python import iteration, operators, python_numbers
from autopar.analysis.lowering.stdlib import euclidean

_UNDERFLOWS = "an angle underflows, for which cmath may raise"
_BINARY = frozenset({"atan2", "copysign", "fmod", "pow"})
_NEVER_RAISE = frozenset(
    {"abs", "copysign", "atan", "atan2", "tanh", "asinh", "cbrt", "erf", "erfc"}
)
# Where the argument alone tells, the test is cheaper than one on the result.
_OUT_OF_DOMAIN: dict[str, Callable[[Expr], Expr]] = {
    "sqrt": lambda x: op("lt", x, 0),
    **dict.fromkeys(("log", "log2", "log10"), lambda x: op("le", x, 0)),
    "log1p": lambda x: op("le", x, -1),
    **dict.fromkeys(("sin", "cos", "tan"), is_infinite),
}


def _c_function(name: str, b: Builder, *arguments: Value) -> Scalar:
    action = getattr(math, TABLE[name].math or name)
    if len(arguments) != 1 + (name in _BINARY):
        raise OpaqueCall(f"math.{action.__name__} is given {len(arguments)} arguments")
    given = [scalars.as_scalar(b, argument) for argument in arguments]
    operands = [scalars.as_float(b, number) for number in given]
    if name in _OUT_OF_DOMAIN:
        b.require(negate(_OUT_OF_DOMAIN[name](*operands)), action, *given)
    result = python_numbers.float_power(b, *operands) if name == "pow" else b.op(name, *operands)
    if name not in _OUT_OF_DOMAIN and name not in _NEVER_RAISE:
        new_nan = op("and", is_nan(result), negate(any_of(map(is_nan, operands))))
        overflows = op("and", is_infinite(result), all_of(map(is_finite, operands)))
        is_proper = op("or", is_finite(result), negate(op("or", new_nan, overflows)))
        b.require(is_proper, action, *given)
    return python_float(result)


for _row in TABLE.values():
    if _row.math:
        FUNCTIONS[getattr(math, _row.math)] = partial(_c_function, _row.name)


@function(math.log)
def _log(b: Builder, x: Value, base: Value | None = None, /) -> Value:
    natural = _c_function("log", b, x)
    if base is None:
        return natural
    return operators.binary(b, operator.truediv, natural, _c_function("log", b, base))


def whole_number(name: str, action: Callable[..., Any], b: Builder, x: Value, /) -> Value:
    """`math.floor` and its relatives, which give a Python int."""

    def compute(number: Scalar) -> Scalar:
        is_exact = number.type in (int, bool) or action in (int, round)
        if is_exact and not SCALAR_KINDS[number.type].is_inexact:
            b.replay_unless(scalars.fits(number.expr, ScalarType.I64), python_numbers.OUTGROWS)
            return python_int(b.let(cast(number.expr, ScalarType.I64)))
        rounded = b.op(name, scalars.as_float(b, number))
        return python_int(scalars.to_int(b, rounded, action, number))

    number = scalars.as_real(b, x)
    for option in number.types:
        try:
            SCALAR_KINDS[option].is_complex or action(option(1))
        except TypeError as error:
            raise OpaqueCall(str(error)) from None
    return scalars.for_each_type(b, compute, number)


for _name in ("floor", "ceil", "trunc"):
    FUNCTIONS[getattr(math, _name)] = partial(whole_number, _name, getattr(math, _name))


def _test(test: Callable[[Expr], Expr], b: Builder, x: Value, /) -> Value:
    return python_bool(b.let(test(scalars.as_float(b, x))))


def _scaled(factor: float, b: Builder, x: Value, /) -> Value:
    return python_float(b.op("mul", scalars.as_float(b, x), factor))


FUNCTIONS.update(
    {
        math.isnan: partial(_test, is_nan),
        math.isinf: partial(_test, is_infinite),
        math.isfinite: partial(_test, is_finite),
        math.radians: partial(_scaled, math.pi / 180),
        math.degrees: partial(_scaled, 180 / math.pi),
    }
)


@function(math.hypot)
def _hypot(b: Builder, *coordinates: Value) -> Value:
    return python_float(euclidean.norm(b, [scalars.as_float(b, x) for x in coordinates]))


@function(math.isqrt)
def _isqrt(b: Builder, n: Value, /) -> Value:
    number = scalars.as_index(b, n)
    b.require(op("le", 0, number), math.isqrt, python_int(number))
    # The float's root is right or one too great, and its square cannot wrap in 64 unsigned bits.
    root = b.read(cast(b.op("sqrt", b.let(cast(number, ScalarType.F64))), ScalarType.I64))
    wide = b.let(cast(root, ScalarType.U64))
    too_great = op("lt", cast(number, ScalarType.U64), b.op("mul", wide, wide))
    return python_int(b.read(select(too_great, minus(root, ONE), root)))


@function(math.gcd)
def _gcd(b: Builder, x: Value, y: Value, /, *more: Value) -> Value:
    if more:
        return _gcd(b, _gcd(b, x, y), *more)
    sizes = [operators.unary(b, abs, python_int(scalars.as_index(b, n))) for n in (x, y)]
    larger, smaller = (b.hidden_key("gcd", size) for size in sizes)
    done = control.JoinPoint(b.scope, None)

    def step(_: Expr) -> None:
        p, q = (scalars.as_index(b, b.env[key]) for key in (larger, smaller))
        control.branch(
            b, op("eq", q, 0), lambda: control.jump(b, done, python_int(p)), lambda: None
        )
        b.env[larger], b.env[smaller] = python_int(q), python_int(b.op("remainder", p, q))

    return control.block(b, done, lambda: control.loop(b, None, [larger, smaller], step))


@function(math.prod)
def _prod(b: Builder, iterable: Value, /, *, start: Value = python_int(ONE)) -> Value:
    product = b.hidden_key("product", start)

    def multiply(item: Value) -> None:
        b.env[product] = operators.binary(
            b, operator.mul, b.env[product], scalars.as_scalar(b, item)
        )

    iteration.each(b, iterable, multiply, [product])
    return b.env[product]


def _as_complex(b: Builder, z: Value) -> Expr:
    return b.let(cast(scalars.as_scalar(b, z).expr, ScalarType.C128))


@function(cmath.exp)
def _complex_exp(b: Builder, z: Value, /) -> Value:
    return Scalar(ufuncs.exponential(b, _as_complex(b, z)), (complex,))


@function(cmath.rect)
def _rect(b: Builder, r: Value, phi: Value, /) -> Value:
    return Scalar(ufuncs.polar(b, scalars.as_float(b, r), scalars.as_float(b, phi)), (complex,))


@function(cmath.phase)
def _phase(b: Builder, z: Value, /) -> Value:
    number = _as_complex(b, z)
    angle = b.op("atan2", op("imag", number), op("real", number))
    if b.exact:
        b.replay_unless(op("or", op("ne", angle, 0), op("eq", op("imag", number), 0)), _UNDERFLOWS)
    return python_float(angle)
