"""Double-double arithmetic: sums of two floats, for steps where one rounding is too many."""

from __future__ import annotations

from typing import NamedTuple

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths.floats import fma


class Pair(NamedTuple):
    high: SsaValue
    low: SsaValue

    def rounded(self) -> SsaValue:
        return self.high + self.low

    def plus_small(self, correction: SsaValue) -> Pair:
        return Pair(self.high, self.low + correction)


def choose(condition: SsaValue, chosen: Pair, otherwise: Pair) -> Pair:
    return Pair(
        condition.select(chosen.high, otherwise.high), condition.select(chosen.low, otherwise.low)
    )


def exact_sum(larger: SsaValue, smaller: SsaValue) -> Pair:
    """Exact whenever `larger` is a multiple of the ulp of `smaller`."""
    high = larger + smaller
    return Pair(high, (larger - high) + smaller)


def exact_product(a: SsaValue, b: SsaValue) -> Pair:
    high = a * b
    return Pair(high, fma(a, b, -high))


def add_product(base: SsaValue, a: SsaValue, b: SsaValue) -> Pair:
    """base + a * b, provided that the product changes `base` by an amount that a float can hold."""
    high = fma(a, b, base)
    return Pair(high, fma(a, b, base - high))


def quotient(numerator: Pair, denominator: Pair) -> Pair:
    reciprocal = 1.0 / denominator.high
    high = numerator.high * reciprocal
    remainder = fma(-high, denominator.high, numerator.high)
    return Pair(high, (remainder + fma(-high, denominator.low, numerator.low)) * reciprocal)
