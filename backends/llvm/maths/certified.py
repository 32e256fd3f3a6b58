"""Ziv's rounding test: vector maths that gives the C library's very bits, or else NaN.

Each function finds its value as two floats, with a bound on their error. Where all that the bound
allows is clear of the midpoint between two floats, a library that errs by barely over half an ulp
can only return the nearer float. The other lanes, some 5 to 15%, are the caller's to compute.
"""

from __future__ import annotations

from collections.abc import Callable
from math import factorial, inf, nan

from autopar.backends.llvm.builder import F64, Operand, SsaValue
from autopar.backends.llvm.maths.coefficients import TWO_THIRDS
from autopar.backends.llvm.maths.double_double import (
    Pair,
    add_product,
    choose,
    exact_product,
    exact_sum,
)
from autopar.backends.llvm.maths.exp import reduce
from autopar.backends.llvm.maths.floats import (
    fabs,
    flip_sign,
    fma,
    format_of,
    is_whole,
    polynomial,
    power_of_two,
    sign_bit,
)
from autopar.backends.llvm.maths.log import precise_log
from autopar.backends.llvm.maths.trig import reduced_angle

# How far beyond half an ulp glibc may err since version 2.28, with a margin. Its source gives 0.011
# for exp and 0.048 for sin. That of pow is exp's, and a part that `_LOG_ERROR` holds.
_EXP_EXCESS, _SINE_EXCESS = 0.015, 0.055
_TAIL_ERROR = 8 * 2.0**-53  # relative, of the terms that are summed in plain floats
_TRUNCATION = 2.0**-62  # relative to the result: the terms that a series leaves out
_LOG_ERROR = 2.0**-61  # relative: four times that of `precise_log`
_REDUCTION_ERROR = 2.0**-90  # relative to the angle, and far above that of either side
_LARGEST_ANGLE = 2.0**24
_NORMAL_EXPONENT, _VANISHING_EXPONENT = 700.0, -750.0

_EXP_TERMS = [1 / factorial(k) for k in range(3, 15)]
_SINE_TERMS = [(-1) ** k / factorial(2 * k + 1) for k in range(2, 9)]
_COSINE_TERMS = [(-1) ** k / factorial(2 * k) for k in range(2, 10)]


def _rounded(value: Pair, error: SsaValue, excess: float) -> SsaValue:
    """The test looks toward zero, where floats are never further apart."""
    nearest, rest = exact_sum(*value)
    size = fabs(nearest)
    is_clear = fma(fabs(rest) + error, -0.5 / (0.5 - excess), size).eq(size)
    return is_clear.select(nearest, nan)


def _exponential(x: SsaValue, x_low: SsaValue | None, error: Operand) -> SsaValue:
    """`error` is that of the argument."""
    exponent, _, (r, r_low) = reduce(x, format_of(x).bias, x_low)
    linear = exact_sum(x.like(1.0), r)
    high, low = add_product(linear.high, r * 0.5, r)
    low = fma(r * r * r, polynomial(r, _EXP_TERMS), low + linear.low)
    low = fma(r_low, high + low, low)
    bound = fma(fabs(low), _TAIL_ERROR, (x.like(error) + _TRUNCATION) * 2**0.5)
    result = _rounded(Pair(high, low), bound, _EXP_EXCESS) * power_of_two(exponent)
    beyond = (x < _VANISHING_EXPONENT).select(x.like(0.0), nan)
    return (fabs(x) < _NORMAL_EXPONENT).select(result, beyond)


def exp(x: SsaValue) -> SsaValue:
    return _exponential(x, None, 0.0)


def power(x: SsaValue, y: SsaValue) -> SsaValue:
    logarithm = precise_log(fabs(x))
    high, low = exact_product(y, logarithm.high)
    size = _exponential(high, fma(y, logarithm.low, low), fabs(high) * _LOG_ERROR)
    is_integer = is_whole(y)
    signed = flip_sign(size, (is_integer & ~is_whole(y * 0.5)).select(sign_bit(x), 0))
    return ((is_integer | (x >= 0.0)) & (fabs(y) < inf)).select(signed, nan)


def _sinusoid(x: SsaValue, quarter_turns: int) -> SsaValue:
    """The sine of |x| and so many right angles."""
    quadrant, (r, r_low) = reduced_angle(x)
    sixth, sixth_low = (part / -4 for part in TWO_THIRDS[F64])
    square = exact_product(r, r)
    cube = exact_product(r, square.high)
    odd = add_product(r, cube.high, x.like(sixth))
    rest = fma(fma(r, square.low, cube.low), sixth, fma(cube.high, sixth_low, odd.low))
    sine = Pair(odd.high, fma(cube.high * square.high, polynomial(square.high, _SINE_TERMS), rest))
    even = exact_sum(x.like(1.0), square.high * -0.5)
    rest = fma(square.low, -0.5, even.low)
    cosine = Pair(
        even.high, fma(square.high * square.high, polynomial(square.high, _COSINE_TERMS), rest)
    )
    quadrant += quarter_turns
    is_cosine = (quadrant << 63) < 0
    slope = is_cosine.select(-sine.rounded(), cosine.rounded())
    high, low = choose(is_cosine, cosine, sine)
    low = fma(r_low, slope, low)
    bound = fma(fabs(low), _TAIL_ERROR, fma(fabs(high), _TRUNCATION, fabs(x) * _REDUCTION_ERROR))
    result = flip_sign(_rounded(Pair(high, low), bound, _SINE_EXCESS), (quadrant >> 1) << 63)
    return (fabs(x) < _LARGEST_ANGLE).select(result, nan)


def sin(x: SsaValue) -> SsaValue:
    return flip_sign(_sinusoid(x, 0), sign_bit(x))


def cos(x: SsaValue) -> SsaValue:
    return _sinusoid(x, 1)


# By the name of the ufunc. All are for float64. The library's `log` is too quick to gain on.
BODIES: dict[str, Callable[..., SsaValue]] = {f.__name__: f for f in (exp, power, sin, cos)}
