"""Floating-point primitives that every vector unit has, and polynomial evaluation.

AVX2 can neither convert nor arithmetically shift 64-bit integers, so whole numbers pass between
floats and bits through the low end of a large float's fraction.
"""

from __future__ import annotations

from collections.abc import Sequence

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.llvm.builder import F32, F64, I32, I64, Operand, SsaValue


@dataclass(frozen=True)
class Format:
    integer: str
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def negligible_square(self) -> float:
        """Below this, x + x^3 / 3 rounds to x."""
        return 2.0 ** -(self.fraction_bits // 2 + 1)


_FORMATS = {F64: Format(I64, 52, 1023), F32: Format(I32, 23, 127)}


def format_of(x: SsaValue) -> Format:
    return _FORMATS[x.type]


def by_precision(x: SsaValue, double: float, single: float) -> float:
    return double if x.type == F64 else single


def bits(x: SsaValue) -> SsaValue:
    return x.convert("bitcast", format_of(x).integer)


def from_bits(pattern: SsaValue) -> SsaValue:
    return pattern.convert("bitcast", F64 if pattern.type == I64 else F32)


def fma(a: SsaValue, b: Operand, c: Operand) -> SsaValue:
    """a * b + c, rounded once."""
    return a.function.intrinsic("fma", a, b, c)


def fabs(x: SsaValue) -> SsaValue:
    return x.function.intrinsic("fabs", x)


def sqrt(x: SsaValue) -> SsaValue:
    return x.function.intrinsic("sqrt", x)


def copysign(magnitude: SsaValue, sign: SsaValue) -> SsaValue:
    return magnitude.function.intrinsic("copysign", magnitude, sign)


def sign_bit(x: SsaValue) -> SsaValue:
    return bits(x) & bits(x.like(-0.0))


def flip_sign(x: SsaValue, sign: SsaValue) -> SsaValue:
    """Negates x where `sign`, which has no other bit set, has the sign bit."""
    return from_bits(bits(x) ^ sign)


def is_whole(x: SsaValue) -> SsaValue:
    return x.function.intrinsic("trunc", x).eq(x)


def at_least(x: SsaValue, low: Operand) -> SsaValue:
    """The greater, but NaN if x is; unlike `llvm.maximum`, one instruction on x86."""
    return (x < low).select(x.like(low), x)


def at_most(x: SsaValue, high: Operand) -> SsaValue:
    return (x > high).select(x.like(high), x)


def clamp(x: SsaValue, low: float, high: float) -> SsaValue:
    return at_most(at_least(x, low), high)


def ordered(a: SsaValue, b: SsaValue) -> tuple[SsaValue, SsaValue]:
    """The lesser and the greater. A NaN comes out as one of them."""
    return at_most(a, b), at_least(b, a)


def nearest_whole(x: SsaValue, factor: float, offset: int = 0) -> tuple[SsaValue, SsaValue]:
    """The whole number n nearest to x * factor, and an integer whose low bits are n + offset."""
    shifter = 1.5 * 2.0 ** format_of(x).fraction_bits + offset
    shifted = fma(x, factor, shifter)
    return shifted - shifter, bits(shifted)


def power_of_two(biased_exponent: SsaValue) -> SsaValue:
    """The float whose exponent field is the low bits of this integer."""
    type = F64 if biased_exponent.type == I64 else F32
    return from_bits(biased_exponent << _FORMATS[type].fraction_bits)


def split_normal(x: SsaValue) -> tuple[SsaValue, SsaValue]:
    """The floats k and f with x = 2^k (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2), for a normal x."""
    format = format_of(x)
    lowest, units = bits(x.like(0.5**0.5)), 2.0**format.fraction_bits
    carried = bits(x) + (bits(x.like(1.0)) - lowest)
    exponent = from_bits(carried.binary("lshr", format.fraction_bits) | bits(x.like(units)))
    significand = from_bits((carried & ((1 << format.fraction_bits) - 1)) + lowest)
    return exponent - (units + format.bias), significand - 1.0


def split(x: SsaValue) -> tuple[SsaValue, SsaValue]:
    """`split_normal`, for denormals too."""
    format = format_of(x)
    denormal = x < format.smallest_normal
    k, f = split_normal(denormal.select(x * 2.0**format.fraction_bits, x))
    return k - denormal.select(x.like(format.fraction_bits), 0.0), f


def polynomial(x: SsaValue, coefficients: Sequence[float]) -> SsaValue:
    """Sums coefficients[k] x^k.

    Horner's rule leaves the vector units waiting on one long chain, so the higher terms go by
    Estrin's scheme. The lowest is still added last and alone, since it decides the rounding error.
    """
    lowest, *terms = (x.like(coefficient) for coefficient in coefficients)
    power = x
    while len(terms) > 1:
        pairs = [fma(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        power = power * power
    return fma(terms[0], x, lowest)
