"""Exponentials and hyperbolic functions, all from e^x = 2^n e^r with |r| <= ln(2) / 2."""

from __future__ import annotations

from typing import NamedTuple

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths.coefficients import EXP, EXP2, EXPM1, LN2, LOG2_E
from autopar.backends.llvm.maths.double_double import Pair, add_product, exact_sum, quotient
from autopar.backends.llvm.maths.floats import (
    at_most,
    by_precision,
    clamp,
    copysign,
    fabs,
    fma,
    format_of,
    nearest_whole,
    polynomial,
    power_of_two,
)


class Reduced(NamedTuple):
    """An argument as n ln(2) + r. The low bits of `exponent` hold n plus the offset asked for."""

    exponent: SsaValue
    r: SsaValue
    parts: Pair

    def expm1_tail(self) -> SsaValue:
        """e^r - 1 - parts.high."""
        r = self.r
        return fma(r * r, polynomial(r, EXPM1[r.type]), self.parts.low)


def reduce(x: SsaValue, offset: int, x_low: SsaValue | None = None) -> Reduced:
    ln2, ln2_low = LN2[x.type]
    n, exponent = nearest_whole(x, LOG2_E[x.type][0], offset)
    high = fma(n, -ln2, x)  # Exact, as the leading bits cancel.
    if x_low is None:
        return Reduced(exponent, fma(n, -ln2_low, high), Pair(high, n * -ln2_low))
    parts = Pair(high, fma(n, -ln2_low, x_low))
    return Reduced(exponent, parts.rounded(), parts)


def saturation(x: SsaValue) -> float:
    """A size of x at which e^x has become zero or infinity."""
    return by_precision(x, 760.0, 110.0)


def scale(x: SsaValue, twice_biased: SsaValue) -> SsaValue:
    """x 2^n, given n + 2 bias. Two factors reach the denormals and infinity, which one cannot."""
    half = twice_biased.binary("lshr", 1)
    return x * power_of_two(half) * power_of_two(twice_biased - half)


def precise_exp(x: Pair) -> tuple[Pair, SsaValue]:
    """e^x as the arguments of `scale`, good to a third of an ulp, for |x| up to `saturation`."""
    reduced = reduce(x.high, 2 * format_of(x.high).bias, x.low)
    head = exact_sum(x.high.like(1.0), reduced.parts.high)
    return head.plus_small(reduced.expm1_tail()), reduced.exponent


def exp(x: SsaValue) -> SsaValue:
    exponent, r, _ = reduce(clamp(x, -saturation(x), saturation(x)), 2 * format_of(x).bias)
    return scale(fma(fma(polynomial(r, EXP[x.type]), r, 1.0), r, 1.0), exponent)


def exp2(x: SsaValue) -> SsaValue:
    limit = 1.5 * saturation(x)
    x = clamp(x, -limit, limit)
    n, exponent = nearest_whole(x, 1.0, 2 * format_of(x).bias)
    r = x - n
    return scale(fma(polynomial(r, EXP2[x.type]), r, 1.0), exponent)


def _scaled_expm1(reduced: Reduced, unit: float) -> Pair:
    """unit (e^x - 1), where the exponent of `reduced` is that of unit 2^n."""
    power = power_of_two(reduced.exponent)
    head = add_product(power - unit, power, reduced.parts.high)
    return Pair(head.high, fma(power, reduced.expm1_tail(), head.low))


def expm1(x: SsaValue) -> SsaValue:
    # Half of the result is computed, because 2^n overflows before the result does.
    format = format_of(x)
    reduced = reduce(clamp(x, -50.0, by_precision(x, 710.0, 89.0)), format.bias - 1)
    half = _scaled_expm1(reduced, 0.5).rounded()
    return (fabs(x) < format.negligible_square**2).select(x, half + half)


def _hyperbolic(x: SsaValue, *, odd: bool) -> SsaValue:
    """sinh or cosh of |x|, by the addition formula for n ln(2) + r."""
    # Half of the result is computed, because 2^(n - 1) overflows before the result does.
    magnitude = at_most(fabs(x), by_precision(x, 710.6, 89.6))
    exponent, r, parts = reduce(magnitude, format_of(x).bias - 2)
    rising = power_of_two(exponent)
    falling = (-0.0625 if odd else 0.0625) / rising
    (same, same_low), other = exact_sum(rising, falling), rising - falling
    square, terms = r * r, EXPM1[x.type]
    cosh_tail = square * polynomial(square, terms[::2])
    sinh_tail = fma(square * r, polynomial(square, terms[1::2]), parts.low)
    half = same + fma(other, parts.high, fma(same, cosh_tail, fma(other, sinh_tail, same_low)))
    return half + half


def sinh(x: SsaValue) -> SsaValue:
    tiny = fabs(x) < format_of(x).negligible_square
    return tiny.select(x, copysign(_hyperbolic(x, odd=True), x))


def cosh(x: SsaValue) -> SsaValue:
    return _hyperbolic(x, odd=False)


def tanh(x: SsaValue) -> SsaValue:
    """g / (g + 2) with g = e^2x - 1."""
    magnitude = at_most(fabs(x), by_precision(x, 20.0, 10.0))
    growth = exact_sum(*_scaled_expm1(reduce(magnitude + magnitude, format_of(x).bias), 1.0))
    total = exact_sum(x.like(2.0), growth.high).plus_small(growth.low)
    return copysign(quotient(growth, total).rounded(), x)
