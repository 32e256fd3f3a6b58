"""Lowering of the numeric functions whose exact results need an algorithm, not an instruction."""

from __future__ import annotations

import math
import operator
import sys

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    ONE,
    ZERO,
    all_of,
    cast,
    is_finite,
    is_infinite,
    minus,
    negate,
    op,
    plus,
    select,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import control, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import function, method
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Indexed,
    Key,
    Scalar,
    TupleValue,
    Value,
    known,
    python_bool,
    python_float,
    python_int,
)
from autopar.analysis.lowering.python import iteration, operators
from autopar.analysis.lowering.python.python_numbers import checked
from autopar.analysis.lowering.stdlib import euclidean
from autopar.analysis.lowering.stdlib.math_functions import whole_number

_EXACT_POWERS_OF_TEN = 22
_LARGEST_MODULUS = 1 << 32


def _held(b: Builder, key: Key) -> Expr:
    return scalars.as_scalar(b, b.env[key]).expr


@function(round)
def _round(b: Builder, number: Value, ndigits: Value = NONE) -> Value:
    if ndigits is NONE:
        return whole_number("rint", round, b, number)
    places = scalars.as_constant(b, ndigits)
    if type(places) is not int or not 0 <= places <= _EXACT_POWERS_OF_TEN:
        raise OpaqueCall(f"rounding to {places!r} places is not compiled")

    def compute(one: Scalar) -> Scalar:
        if one.type is float:
            return python_float(_to_decimals(b, scalars.as_float(b, one), 10.0**places))
        if one.type in (int, bool):
            return python_int(b.let(cast(one.expr, ScalarType.I64)))
        if scalars.is_integer(one):
            return one
        if one.type not in (np.float32, np.float64):
            raise OpaqueCall(f"it rounds {one.describe()}")
        return scalars.as_scalar(b, b.call(Constant(np.round), [one, known(places)], {}))

    return scalars.for_each_type(b, compute, scalars.as_scalar(b, number))


def _to_decimals(b: Builder, x: Expr, scale: float) -> Expr:
    """CPython rounds the exact value. Scaling hides that only where it lands on a half."""
    factor = scalars.as_float(b, known(scale))
    scaled = b.op("mul", x, factor)
    is_coarse = negate(op("lt", op("abs", scaled), 2.0**55))  # then no digit is that far down
    b.replay_unless(
        op("or", is_coarse, op("lt", op("abs", scaled), 2.0**52)), "it rounds a large float"
    )
    error = b.op("neg", scaled)
    for first in euclidean.halves(b, x):
        for second in euclidean.halves(b, factor):
            error = b.op("add", error, b.op("mul", first, second))
    nearest = b.op("rint", scaled)
    is_false_tie = op(
        "and", op("eq", op("abs", b.op("sub", scaled, nearest)), 0.5), op("ne", error, 0)
    )
    beyond = b.op("add", scaled, b.op("copysign", scalars.as_float(b, known(0.5)), error))
    whole = b.op("copysign", b.let(select(is_false_tie, beyond, nearest)), x)
    return b.let(select(is_coarse, x, b.op("div", whole, factor)))


def _sum_and_error(b: Builder, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The choice also keeps the loop from passing for a sum that may be regrouped."""
    total, is_larger = b.op("add", x, y), op("lt", op("abs", y), op("abs", x))
    large, small = b.let(select(is_larger, x, y)), b.let(select(is_larger, y, x))
    return total, b.op("sub", small, b.op("sub", total, large))


@function(math.fsum)
def _fsum(b: Builder, seq: Value, /) -> Value:
    """Keeps twice a float's digits and a bound on the rest, which nearly always settles it."""
    high, low, lost = (b.hidden_key(name, known(0.0)) for name in ("total", "error", "lost"))

    def add(item: Value) -> None:
        total, error = _sum_and_error(b, _held(b, high), scalars.as_float(b, item))
        errors, rest = _sum_and_error(b, _held(b, low), error)
        b.env[high], b.env[low] = python_float(total), python_float(errors)
        b.env[lost] = python_float(b.op("add", _held(b, lost), op("abs", rest)))

    iteration.each(b, seq, add, [high, low, lost])
    total, errors, rest = (_held(b, key) for key in (high, low, lost))
    margin = b.op("add", b.op("mul", rest, 2.0), b.op("mul", op("abs", errors), 2.0**-50))
    ends = [b.op("add", total, b.op(side, errors, margin)) for side in ("add", "sub")]
    result = b.op("add", total, errors)
    is_settled = op("and", is_finite(result), op("or", op("eq", rest, 0), op("eq", *ends)))
    b.replay_unless(is_settled, "`math.fsum` needs more digits, or is not finite")
    return python_float(result)


@function(math.isclose)
def _isclose(
    builder: Builder,
    a: Value,
    b: Value,
    *,
    rel_tol: Value = known(1e-9),
    abs_tol: Value = known(0.0),
) -> Value:
    x, y, relative, absolute = (scalars.as_float(builder, n) for n in (a, b, rel_tol, abs_tol))
    is_valid = all_of(negate(op("lt", tolerance, 0)) for tolerance in (relative, absolute))
    builder.replay_unless(is_valid, "a tolerance is negative")
    gap = builder.op("abs", builder.op("sub", y, x))
    is_near = op("le", gap, absolute)
    for size in (x, y):
        is_near = op("or", is_near, op("le", gap, op("abs", builder.op("mul", relative, size))))
    are_bounded = negate(op("or", is_infinite(x), is_infinite(y)))
    return python_bool(builder.let(op("or", op("eq", x, y), op("and", are_bounded, is_near))))


@function(math.dist)
def _dist(b: Builder, p: Value, q: Value, /) -> Value:
    points = [iteration.source_of(b, point) for point in (p, q)]
    if any(isinstance(point, AnyList) for point in points):
        return _long_dist(b, *(iteration.indexed(b, point) for point in points))
    first, second = iteration.at_hand(b, p), iteration.at_hand(b, q)
    if len(first) != len(second):
        raise OpaqueCall("the points differ in length")
    pairs = zip(first, second, strict=True)
    gaps = [b.op("sub", *(scalars.as_float(b, n) for n in pair)) for pair in pairs]
    return python_float(euclidean.norm(b, gaps))


def _long_dist(b: Builder, first: Indexed, second: Indexed) -> Value:
    b.replay_unless(op("eq", first.length, second.length), "two points differ in length")

    def gap(k: Expr) -> Expr:
        return b.op("sub", *(scalars.as_float(b, point.item(k)) for point in (first, second)))

    return python_float(euclidean.long_norm(b, first.length, gap))


@function(math.modf)
def _modf(b: Builder, x: Value, /) -> Value:
    number = scalars.as_float(b, x)
    whole = b.op("trunc", number)
    rest = select(is_infinite(number), scalars.as_float(b, known(0.0)), b.op("sub", number, whole))
    return TupleValue((python_float(b.op("copysign", rest, number)), python_float(whole)))


@method(Scalar, "is_integer")
def _is_integer(b: Builder, number: Scalar) -> Value:
    suitable = {float, np.float32, np.float64, *([int] if sys.version_info >= (3, 12) else [])}
    if not set(number.types) <= suitable:
        raise OpaqueCall(f"`is_integer` of {number.describe()} is not compiled")
    x = scalars.as_float(b, number)
    return python_bool(b.let(op("and", is_finite(x), op("eq", b.op("floor", x), x))))


@function(math.lcm)
def _lcm(b: Builder, x: Value, y: Value, /, *more: Value) -> Value:
    first, second = scalars.as_index(b, x), scalars.as_index(b, y)
    divisor = scalars.as_index(b, b.call(Constant(math.gcd), [x, y], {}))
    signed = python_int(checked(b, "mul", b.op("floordiv", first, divisor), second))
    multiple = operators.unary(b, abs, signed)
    return _lcm(b, multiple, *more) if more else multiple


def _falling(b: Builder, n: Expr, steps: Expr, *, divides: bool) -> Value:
    """n (n - 1) ..., or that over `steps` factorial; zero if there are more steps than n."""
    b.replay_unless(op("and", op("le", 0, n), op("le", 0, steps)), "a count is negative")
    is_possible = op("le", steps, n)
    steps = op("min", steps, minus(n, steps)) if divides else steps
    product = b.hidden_key("product", python_int(cast(is_possible, ScalarType.I64)))

    def multiply(k: Expr) -> None:
        grown = checked(b, "mul", _held(b, product), minus(n, k))
        b.env[product] = python_int(b.op("floordiv", grown, plus(k, 1)) if divides else grown)

    control.loop(b, b.read(select(is_possible, steps, ZERO)), [product], multiply)
    return b.env[product]


@function(math.comb)
def _comb(b: Builder, n: Value, k: Value, /) -> Value:
    return _falling(b, scalars.as_index(b, n), scalars.as_index(b, k), divides=True)


@function(math.perm)
def _perm(b: Builder, n: Value, k: Value = NONE, /) -> Value:
    count = scalars.as_index(b, n)
    return _falling(b, count, count if k is NONE else scalars.as_index(b, k), divides=False)


@function(math.factorial)
def _factorial(b: Builder, n: Value, /) -> Value:
    return _perm(b, n)


@function(pow)
def _pow(b: Builder, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if mod is NONE:
        return operators.binary(b, operator.pow, base, exp)
    if any(scalars.as_scalar(b, n).types != (int,) for n in (base, exp, mod)):
        raise OpaqueCall("`pow` with a modulus is compiled for Python's ints only")
    x, exponent, modulus = (scalars.as_index(b, n) for n in (base, exp, mod))
    is_usual = op("and", op("le", 0, exponent), op("lt", 0, modulus))
    b.replay_unless(is_usual, "a modulus is not positive, or `pow` has to invert")
    is_narrow = b.assumptions.decide(op("le", modulus, _LARGEST_MODULUS))
    result = b.hidden_key("power", python_int(b.op("mod", ONE, modulus)))
    square = b.hidden_key("square", python_int(b.op("mod", x, modulus)))

    def times(first: Expr, second: Expr) -> Expr:
        if not is_narrow:
            return b.read(op("mul_mod", first, second, modulus))
        wide = b.op("mul", cast(first, ScalarType.U64), cast(second, ScalarType.U64))
        return b.read(cast(b.op("mod", wide, cast(modulus, ScalarType.U64)), ScalarType.I64))

    def step(bit: Expr) -> None:
        so_far, factor = _held(b, result), _held(b, square)
        is_set = op("ne", op("and", op("shr", exponent, bit), 1), 0)
        b.env[result] = python_int(b.read(select(is_set, times(so_far, factor), so_far)))
        b.env[square] = python_int(times(factor, factor))

    control.loop(b, b.op("bit_length", exponent), [result, square], step)
    return b.env[result]
