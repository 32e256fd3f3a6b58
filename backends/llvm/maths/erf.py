"""Error functions, each by one formula for the whole range, as every lane pays for every piece."""

from __future__ import annotations

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths.coefficients import ERF, ERFC
from autopar.backends.llvm.maths.double_double import (
    add_product,
    exact_product,
    exact_sum,
    quotient,
)
from autopar.backends.llvm.maths.exp import precise_exp, reduce, scale
from autopar.backends.llvm.maths.floats import (
    at_most,
    by_precision,
    copysign,
    fabs,
    fma,
    format_of,
    polynomial,
    power_of_two,
)


def erf(x: SsaValue) -> SsaValue:
    """-expm1(-x - x P(x))."""
    a = at_most(fabs(x), by_precision(x, 6.0, 4.0))
    log_erfc = add_product(-a, -a, polynomial(a, ERF[x.type]))
    reduced = reduce(log_erfc.high, format_of(x).bias, log_erfc.low)
    power = power_of_two(reduced.exponent)
    return copysign(fma(power, reduced.parts.high + reduced.expm1_tail(), power - 1.0), x)


def erfc(x: SsaValue) -> SsaValue:
    """exp(-x^2) (1 + u P(2 u - 1)) / (1 + 2 x), with u = x / (x + 4)."""
    a = at_most(fabs(x), by_precision(x, 27.5, 10.25))
    u = a / (a + 4.0)
    excess = u * polynomial(fma(u, 2.0, -1.0), ERFC[x.type])
    gaussian, exponent = precise_exp(exact_product(-a, a))
    high, low = quotient(exact_sum(*gaussian), exact_sum(x.like(1.0), a + a))
    upper_tail = scale(high + fma(high, excess, fma(low, excess, low)), exponent)
    return (x < 0.0).select(2.0 - upper_tail, upper_tail)
