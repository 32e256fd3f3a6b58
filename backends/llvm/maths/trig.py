"""Trigonometric functions, by Cody-Waite reduction to |x| = n pi/2 + r with |r| <= pi/4.

They share every step but the last, so LLVM makes the sine and cosine of one angle for about the
price of either.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths.coefficients import COS, HALF_PI, SIN
from autopar.backends.llvm.maths.double_double import (
    Pair,
    add_product,
    choose,
    exact_product,
    exact_sum,
    quotient,
)
from autopar.backends.llvm.maths.floats import (
    by_precision,
    fabs,
    flip_sign,
    fma,
    nearest_whole,
    polynomial,
    sign_bit,
)

LARGEST_ANGLE = {8: 2.0**40, 4: 2.0**17}  # by the size of the float


class _ReducedAngle(NamedTuple):
    """The low bits of n, and the sine and cosine of r."""

    quadrant: SsaValue
    sine: Pair
    cosine: Pair

    def bit_as_sign(self, bit: int, ahead: int = 0) -> SsaValue:
        width = int(self.quadrant.type[1:])
        return ((self.quadrant + ahead) << (width - 1 - bit)) & (1 << (width - 1))

    def is_odd(self) -> SsaValue:
        return self.bit_as_sign(0) < 0


def beyond_reduction(x: SsaValue) -> SsaValue:
    """Whether three floats of pi/2 are too few to find r, should x lie close to a multiple."""
    return fabs(x) > by_precision(x, LARGEST_ANGLE[8], LARGEST_ANGLE[4])


def reduced_angle(x: SsaValue) -> tuple[SsaValue, Pair]:
    """The low bits of n, and r."""
    first, second, third = HALF_PI[x.type]
    magnitude = fabs(x)
    n, quadrant = nearest_whole(magnitude, 2 / math.pi)
    middle = exact_product(n, x.like(-second))
    r, low = exact_sum(fma(n, -first, magnitude), middle.high)
    return quadrant, Pair(r, low + fma(n, -third, middle.low))


def _reduce(x: SsaValue) -> _ReducedAngle:
    quadrant, (r, low) = reduced_angle(x)
    square = fma(r, r, (r + r) * low)
    sine = Pair(r, fma(r * square, polynomial(square, SIN[x.type]), low))
    cosine = add_product(x.like(1.0), square, polynomial(square, COS[x.type]))
    return _ReducedAngle(quadrant, sine, cosine)


def sin(x: SsaValue) -> SsaValue:
    angle = _reduce(x)
    unsigned = angle.is_odd().select(angle.cosine.high, angle.sine.rounded())
    return flip_sign(unsigned, angle.bit_as_sign(1) ^ sign_bit(x))


def cos(x: SsaValue) -> SsaValue:
    angle = _reduce(x)
    unsigned = angle.is_odd().select(angle.sine.rounded(), angle.cosine.high)
    return flip_sign(unsigned, angle.bit_as_sign(1, ahead=1))


def tan(x: SsaValue) -> SsaValue:
    angle = _reduce(x)
    sine, cosine, odd = exact_sum(*angle.sine), angle.cosine, angle.is_odd()
    unsigned = quotient(choose(odd, cosine, sine), choose(odd, sine, cosine)).rounded()
    return flip_sign(unsigned, angle.bit_as_sign(0) ^ sign_bit(x))
