"""Inverse trigonometric functions, by range reduction to an odd series in a small argument."""

from __future__ import annotations

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths.coefficients import ASIN, ATAN, HALF_PI, Table
from autopar.backends.llvm.maths.double_double import exact_sum
from autopar.backends.llvm.maths.floats import (
    bits,
    copysign,
    fabs,
    flip_sign,
    fma,
    format_of,
    ordered,
    polynomial,
    sign_bit,
    sqrt,
)

# Steeper slopes are measured from the diagonal. Their angles pass 1/2, where the ulp doubles, and
# that hides the extra roundings.
_DIAGONAL_SLOPE = 0.5625


def _tail(right_angles: SsaValue, t: SsaValue, square: SsaValue, series: Table) -> SsaValue:
    """What the series adds to t, and what rounding pi/2 took from the right angles."""
    return fma(t * square, polynomial(square, series[t.type]), right_angles * HALF_PI[t.type][1])


def _plus_arcsine(right_angles: SsaValue, t: SsaValue, square: SsaValue) -> SsaValue:
    # Here t nears 1 while the result nears 1/2, so a rounding at the size of t would count double.
    head = exact_sum(right_angles * HALF_PI[t.type][0], t)
    return head.plus_small(_tail(right_angles, t, square, ASIN)).rounded()


def _plus_arctangent(right_angles: SsaValue, t: SsaValue) -> SsaValue:
    return fma(right_angles, HALF_PI[t.type][0], t + _tail(right_angles, t, t * t, ATAN))


def _reduce_sine(x: SsaValue) -> tuple[SsaValue, SsaValue, SsaValue]:
    """Whether |x| > 1/2, and the t and square for which the series gives acos |x|, or else asin."""
    magnitude = fabs(x)
    outer = magnitude > 0.5
    # acos(x) = 2 asin(sqrt((1 - x) / 2))
    half_gap = fma(magnitude, -0.5, 0.5)
    return outer, outer.select(sqrt(half_gap) * 2.0, magnitude), outer.select(half_gap, x * x)


def asin(x: SsaValue) -> SsaValue:
    outer, t, square = _reduce_sine(x)
    return copysign(_plus_arcsine(outer.select(x.like(-1.0), 0.0), t, square), x)


def acos(x: SsaValue) -> SsaValue:
    outer, t, square = _reduce_sine(x)
    right_angles = outer.select((x < 0.0).select(x.like(2.0), 0.0), -1.0)
    return fabs(_plus_arcsine(right_angles, copysign(t, x), square))


def _reduce_slope(rise: SsaValue, run: SsaValue) -> tuple[SsaValue, SsaValue]:
    """The right angles and the t with |right_angles pi/2 + atan(t)| = atan(rise / run)."""
    short, long = ordered(rise, run)
    diagonal = (short * (1 / _DIAGONAL_SLOPE) >= long) & (short > 0.0)
    t = diagonal.select(short - long, short) / diagonal.select(short + long, long)
    return diagonal.select(t.like(0.5), 0.0) - (rise > run).select(t.like(1.0), 0.0), t


def atan(x: SsaValue) -> SsaValue:
    right_angles, t = _reduce_slope(fabs(x), x.like(1.0))
    return copysign(_plus_arctangent(right_angles, t), x)


def atan2(y: SsaValue, x: SsaValue) -> SsaValue:
    rise, run = fabs(y), fabs(x)
    shrink = (rise + run > 2.0 ** format_of(x).bias).select(x.like(0.25), 1.0)
    right_angles, t = _reduce_slope(rise * shrink, run * shrink)
    t = rise.eq(run).select(t.like(0.0), t)  # Two zeros or two infinities gave NaN.
    # On the left the angle is pi less that on the right, whose sign `right_angles` has.
    half_turn = (bits(x) < 0).select(flip_sign(x.like(-2.0), sign_bit(right_angles)), 0.0)
    return copysign(_plus_arctangent(right_angles + half_turn, t), y)
