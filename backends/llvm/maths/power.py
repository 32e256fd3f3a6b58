"""Powers and roots: pow, hypot and cbrt."""

from __future__ import annotations

from math import inf, nan

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths.coefficients import CBRT
from autopar.backends.llvm.maths.double_double import Pair, exact_product
from autopar.backends.llvm.maths.exp import precise_exp, saturation, scale
from autopar.backends.llvm.maths.floats import (
    bits,
    clamp,
    copysign,
    fabs,
    flip_sign,
    fma,
    format_of,
    from_bits,
    is_whole,
    nearest_whole,
    ordered,
    polynomial,
    power_of_two,
    sign_bit,
    split,
    sqrt,
)
from autopar.backends.llvm.maths.log import precise_log

# Raised to this even power, every float but 1 and -1 has already reached zero or infinity.
_SATURATING_POWER = 2.0**64


def pow(x: SsaValue, y: SsaValue) -> SsaValue:
    """e^(y log |x|), within half an ulp before its last rounding wherever a float can hold it."""
    y = clamp(y, -_SATURATING_POWER, _SATURATING_POWER)
    logarithm, limit = precise_log(fabs(x)), saturation(x)
    product = exact_product(y, logarithm.high)
    low = (fabs(product.high) < limit).select(fma(y, logarithm.low, product.low), 0.0)
    significand, exponent = precise_exp(Pair(clamp(product.high, -limit, limit), low))
    magnitude = scale(significand.rounded(), exponent)

    whole = is_whole(y)
    signed = flip_sign(magnitude, (whole & ~is_whole(y * 0.5)).select(sign_bit(x), 0))
    real = ((x < 0.0) & (x > -inf) & ~whole).select(x.like(nan), signed)
    return (y.eq(0.0) | x.eq(1.0)).select(x.like(1.0), real)


def hypot(x: SsaValue, y: SsaValue) -> SsaValue:
    """Measures in units of a power of two near the longer side, so that no square overflows."""
    format = format_of(x)
    short, long = ordered(fabs(x), fabs(y))
    unit = from_bits(bits(long) & bits(x.like(inf)))
    unit = clamp(unit, format.smallest_normal, 1 / format.smallest_normal)
    reciprocal = from_bits(bits(x.like(1.0)) * 2 - bits(unit))
    a, b = long * reciprocal, short * reciprocal
    length = sqrt(fma(a, a, b * b)) * unit
    return (long.eq(inf) | short.eq(inf)).select(x.like(inf), length)


def cbrt(x: SsaValue) -> SsaValue:
    """One step of Halley's method, which triples the correct bits of a polynomial's guess."""
    magnitude = fabs(x)
    k, f = split(magnitude)
    thirds, exponent = nearest_whole(k, 1 / 3, format_of(x).bias)
    left_over = fma(thirds, -3.0, k)

    def by_left_over(ratio: float) -> SsaValue:
        return (left_over > 0.0).select(
            x.like(ratio), (left_over < 0.0).select(x.like(1 / ratio), 1.0)
        )

    cube = (f + 1.0) * by_left_over(2.0)
    guess = polynomial(f, CBRT[x.type]) * by_left_over(2 ** (1 / 3))
    square = exact_product(guess, guess)
    excess = fma(square.low, guess, fma(square.high, guess, -cube))
    root = fma(-guess, excess / fma(square.high, guess + guess, cube), guess)
    ordinary = (magnitude > 0.0) & (magnitude < inf)
    return ordinary.select(copysign(root * power_of_two(exponent), x), x)
