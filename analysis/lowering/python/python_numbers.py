"""Checked arithmetic on Python's own int, float, complex and bool."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from autopar.analysis.common.reasons import Code
from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import (
    ONE,
    ZERO,
    between,
    cast,
    constant,
    is_finite,
    minus,
    negate,
    op,
    plus,
    times,
)
from autopar.analysis.ir.types import EXACT_IN_A_FLOAT, PYTHON_KINDS, ScalarType
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Constant, Scalar
from autopar.analysis.lowering.python import complex_numbers

OUTGROWS = Code.BIG_INTEGER("an integer outgrows 64 bits")
TOO_MANY_DIGITS = "an integer has more digits than a float"
MAX_MULTIPLIED_POWER = 8

_UNCHECKED: dict[str, Callable[[Expr, Expr], Expr]] = {"add": plus, "sub": minus, "mul": times}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_NAMES = _BITWISE | {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.floordiv: "floordiv",
    operator.mod: "mod",
    operator.lshift: "shl",
    operator.rshift: "shr",
    operator.pow: "pow",
}
COMPARISONS: dict[Callable[..., Any], Callable[[Expr, Expr], Expr]] = {
    operator.lt: lambda x, y: op("lt", x, y),
    operator.le: lambda x, y: op("le", x, y),
    operator.gt: lambda x, y: op("lt", y, x),
    operator.ge: lambda x, y: op("le", y, x),
    operator.eq: lambda x, y: op("eq", x, y),
    operator.ne: lambda x, y: op("ne", x, y),
}


def checked(b: Builder, name: str, x: Expr, y: Expr) -> Expr:
    """The sum, difference or product of two Python ints."""
    if not b.scope.is_prelude:
        b.replay_unless(op(f"{name}_fits", x, y), OUTGROWS)
    # Under a waived check the result may wrap, so it must not pass for exact.
    return b.let(_UNCHECKED[name](x, y) if b.is_unconditional else op(name, x, y))


def multiplied_out(multiply: Callable[[Expr, Expr], Expr], base: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return base if exponent else constant(base.kind, 1)
    half = multiplied_out(multiply, base, exponent // 2)
    square = multiply(half, half)
    return multiply(square, base) if exponent % 2 else square


def small_exponent(exponent: Expr) -> int | None:
    value = exponent.value if isinstance(exponent, Const) else None
    return (
        int(value.real) if value in range(MAX_MULTIPLIED_POWER + 1) and value is not None else None
    )


def _widest(*numbers: Scalar) -> ScalarType:
    # np.float64 gets here too, as the float that it is to Python's complex.
    kinds = [PYTHON_KINDS.get(number.type, ScalarType.F64) for number in numbers]
    return max(kinds, key=list(PYTHON_KINDS.values()).index)


def _exact_as_float(b: Builder, number: Scalar) -> None:
    if number.type is int and number.expr.kind is ScalarType.I64:
        is_exact = between(-EXACT_IN_A_FLOAT, number.expr, EXACT_IN_A_FLOAT)
        b.replay_unless(is_exact, TOO_MANY_DIGITS)


def binary(b: Builder, action: Callable[..., Any], left: Scalar, right: Scalar) -> Scalar:
    kind = _widest(left, right)
    if action in COMPARISONS:
        for number in (left, right) if kind.is_inexact else ():
            _exact_as_float(b, number)
        kind = ScalarType.I64 if kind is ScalarType.BOOL else kind
        x, y = (b.let(cast(number.expr, kind)) for number in (left, right))
        return Scalar(b.let(COMPARISONS[action](x, y)), (bool,))
    name = _NAMES[action]
    if kind is ScalarType.BOOL and action not in _BITWISE:
        kind = ScalarType.I64
    is_reciprocal = name == "pow" and isinstance(right.expr, Const) and right.expr.value.real < 0
    if kind is ScalarType.I64 and (name == "div" or is_reciprocal):
        _exact_as_float(b, left)
        _exact_as_float(b, right)
        kind = ScalarType.F64
    x, y = (b.let(cast(number.expr, kind)) for number in (left, right))
    if kind.is_complex:
        complex_numbers.require_known(b, complex_numbers.is_python_as_known)
    if name in ("div", "floordiv", "mod"):
        b.require(op("ne", y, 0), action, left, right)
    if kind is ScalarType.I64:
        result = _on_ints(b, name, x, y)
    elif name == "pow":
        result = _complex_power(b, x, y) if kind.is_complex else _float_power(b, x, y, left, right)
    else:
        result = b.op(name, x, y)
    return Scalar(result, (next(t for t, k in PYTHON_KINDS.items() if k is kind),))


def _on_ints(b: Builder, name: str, x: Expr, y: Expr) -> Expr:
    if name in _UNCHECKED:
        return checked(b, name, x, y)
    if name == "pow":
        exponent = small_exponent(y)
        if exponent is not None:
            return multiplied_out(lambda p, q: checked(b, "mul", p, q), x, exponent)
        b.replay_unless(op("le", 0, y), "an int to a negative power is a float")
        b.replay_unless(op("power_fits", x, y), OUTGROWS)
        return b.op("power", x, y)
    if name in ("shl", "shr"):
        b.require(op("le", 0, y), operator.lshift, Scalar(ONE, (int,)), Scalar(y, (int,)))
    if name == "shl":
        b.replay_unless(op("le", y, 62), OUTGROWS)
        return checked(b, "mul", x, op("shl", ONE, y))
    if name == "floordiv":
        b.replay_unless(op("or", op("ne", x, ScalarType.I64.least), op("ne", y, -1)), OUTGROWS)
    return b.op(name, x, y)


def float_power(b: Builder, x: Expr, y: Expr) -> Expr:
    """C's pow. Up to the fourth power, multiplying stays within the 2 ulp that are allowed."""
    exponent = small_exponent(y)
    if exponent is not None and exponent <= 4 and not b.exact:
        return multiplied_out(lambda p, q: b.op("mul", p, q), x, exponent)
    return b.op("pow", x, y)


def _float_power(b: Builder, x: Expr, y: Expr, left: Scalar, right: Scalar) -> Expr:
    if right.type not in (int, bool) and small_exponent(y) is None:
        is_real = op("or", negate(op("lt", x, 0)), op("eq", b.op("floor", y), y))
        b.replay_unless(is_real, "a fractional power of a negative float is complex")
    result = float_power(b, x, y)
    is_regular = op("and", is_finite(x), is_finite(y))
    b.require(op("or", is_finite(result), negate(is_regular)), operator.pow, left, right)
    return result


def complex_power(z: complex, w: complex) -> complex:
    """Stands for `**` in the registry, as its lowering is built on this module."""
    return z**w


def _complex_power(b: Builder, x: Expr, y: Expr) -> Expr:
    exponent, multiply = small_exponent(y), partial(b.op, "mul")
    if exponent is None:
        power = b.call(Constant(complex_power), [Scalar(z, (complex,)) for z in (x, y)], {})
        assert isinstance(power, Scalar)
        return power.expr
    if b.exact:
        result = complex_numbers.by_squaring(multiply, constant(x.kind, 1), x, exponent)
    else:
        result = multiplied_out(multiply, x, exponent)
    b.replay_unless(is_finite(result), "a complex power is not finite")
    return result


def modulus(b: Builder, z: Expr) -> Expr:
    return b.op("hypot", op("real", z), op("imag", z))


def unary(b: Builder, action: Callable[..., Any], number: Scalar) -> Scalar:
    result_type = int if number.type is bool else number.type
    x = b.let(cast(number.expr, PYTHON_KINDS[result_type]))
    if action is operator.pos:
        return Scalar(x, (result_type,))
    if result_type is int:
        if action is operator.invert:
            return Scalar(b.let(minus(-1, x)), (int,))
        negated = checked(b, "sub", ZERO, x)
        return Scalar(negated if action is operator.neg else b.op("abs", x), (int,))
    if action is abs and result_type is complex:
        size = modulus(b, x)
        b.require(op("or", is_finite(size), negate(is_finite(x))), abs, number)
        return Scalar(size, (float,))
    return Scalar(b.op("abs" if action is abs else "neg", x), (result_type,))
