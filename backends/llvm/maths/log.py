"""Logarithms and inverse hyperbolic functions.

With x = 2^k (1 + f) and s = f / (2 + f), log(x) = k log(2) + 2 atanh(s), and |s| < 0.172.
"""

from __future__ import annotations

from math import inf, nan

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths.coefficients import (
    LN2,
    LOG,
    LOG2_E,
    LOG10_2,
    LOG10_E,
    PRECISE_LOG,
    TWO_THIRDS,
)
from autopar.backends.llvm.maths.double_double import (
    Pair,
    add_product,
    choose,
    exact_product,
    exact_sum,
    quotient,
)
from autopar.backends.llvm.maths.floats import (
    at_least,
    copysign,
    fabs,
    fma,
    format_of,
    polynomial,
    split,
    split_normal,
    sqrt,
)


def _log1p_tail(f: SsaValue, addend: SsaValue) -> SsaValue:
    """log(1 + f) - f + addend. As 2 s = f - s f, the rounding of s affects only this small part."""
    s = f / (f + 2.0)
    square = s * s
    return fma(s, fma(square, polynomial(square, LOG[f.type]), -f), addend)


def _natural(k: SsaValue, f: SsaValue, correction: SsaValue | None = None) -> SsaValue:
    ln2, ln2_low = LN2[f.type]
    low = k * ln2_low if correction is None else fma(k, ln2_low, correction)
    return fma(k, ln2, f + _log1p_tail(f, low))


def _in_base(f: SsaValue, factor: tuple[float, ...], addend: SsaValue) -> SsaValue:
    """factor log(1 + f) + addend."""
    high, low = factor
    return fma(f, high, fma(_log1p_tail(f, f.like(-0.0)), high, fma(f, low, addend)))


def _with_special_cases(x: SsaValue, logarithm: SsaValue) -> SsaValue:
    """Puts right the logarithm of an x that is not positive and finite."""
    return (x > 0.0).select(x.eq(inf).select(x, logarithm), x.eq(0.0).select(x.like(-inf), nan))


def log(x: SsaValue) -> SsaValue:
    return _with_special_cases(x, _natural(*split(x)))


def log2(x: SsaValue) -> SsaValue:
    k, f = split(x)
    return _with_special_cases(x, k + _in_base(f, LOG2_E[x.type], x.like(-0.0)))


def log10(x: SsaValue) -> SsaValue:
    k, f = split(x)
    high, low = LOG10_2[x.type]
    return _with_special_cases(x, fma(k, high, _in_base(f, LOG10_E[x.type], k * low)))


def precise_log(x: SsaValue) -> Pair:
    """log(x) with eleven bits to spare, which is what x^y needs when it nears overflow."""
    k, f = split(x)
    ln2, ln2_low = LN2[x.type]
    two_thirds, two_thirds_low = TWO_THIRDS[x.type]
    s = f / (f + 2.0)
    twice = s + s
    # What rounding took from s, times the slope of 2 atanh there.
    low = fma(k, ln2_low, fma(-s, f, f - twice) / (s + 1.0))
    square = exact_product(s, s)
    cube = exact_product(s, square.high)
    series = polynomial(square.high, PRECISE_LOG[x.type])
    factor = add_product(x.like(two_thirds), square.high, series)
    linear = fma(k, ln2, twice)
    low += fma(k, ln2, -linear) + twice
    low = fma(fma(s, square.low, cube.low), factor.high, low)
    low = fma(cube.high, factor.low + two_thirds_low, low)
    total = add_product(linear, cube.high, factor.high)
    return Pair(_with_special_cases(x, total.high), total.low + low)


def _log_of_pair(x: Pair, doublings: SsaValue | None = None) -> SsaValue:
    """log(x 2^doublings), for an x that is no denormal."""
    k, f = split_normal(x.high)
    k = k if doublings is None else k + doublings
    return _with_special_cases(x.high, _natural(k, f, x.low / x.high))


def log1p(x: SsaValue) -> SsaValue:
    return copysign(_log_of_pair(exact_sum(x.like(1.0), x)), x)


def _root(square: Pair) -> Pair:
    high = sqrt(square.high)
    slope = at_least(high + high, format_of(high).smallest_normal)
    return Pair(high, (fma(-high, high, square.high) + square.low) / slope)


def _log_of_near_double(x: SsaValue, total: Pair) -> SsaValue:
    """log(total), where `total` tends to 2 x and may have overflowed on the way."""
    large = x > 1 / format_of(x).negligible_square
    return _log_of_pair(choose(large, Pair(x, x.like(0.0)), total), large.select(x.like(1.0), 0.0))


def asinh(x: SsaValue) -> SsaValue:
    magnitude = fabs(x)
    root = _root(add_product(x.like(1.0), x, x))
    result = _log_of_near_double(magnitude, exact_sum(root.high, magnitude).plus_small(root.low))
    return (magnitude < format_of(x).negligible_square).select(x, copysign(result, x))


def acosh(x: SsaValue) -> SsaValue:
    square = exact_product(x, x)
    root = _root(exact_sum(square.high - 1.0, square.low))
    result = _log_of_near_double(x, exact_sum(x, root.high).plus_small(root.low))
    return (x >= 1.0).select(result, nan)


def atanh(x: SsaValue) -> SsaValue:
    magnitude, one = fabs(x), x.like(1.0)
    ratio = quotient(exact_sum(one, magnitude), exact_sum(one, -magnitude))
    tiny = magnitude < format_of(x).negligible_square
    return tiny.select(x, copysign(_log_of_pair(ratio) * 0.5, x))
