"""The remainder of a 128-bit product, with no division of that width.

It follows Moller and Granlund, "Improved division by invariant integers" (2011). The reciprocal has
no branch and cannot trap, so LLVM moves it out of a loop whose modulus is fixed.
"""

from __future__ import annotations

from autopar.backends.llvm.builder import F64, I1, I64, SsaValue

_WIDE = "i128"


def mul_mod(x: SsaValue, y: SsaValue, modulus: SsaValue) -> SsaValue:
    """Python's `x * y % modulus`, for a positive modulus."""
    f, no = x.function, x.function.constant(I1, 0)
    modulus = f.intrinsic("smax", modulus, 1)
    shift = f.intrinsic("ctlz", modulus, no)
    divisor = modulus << shift
    inverse = _reciprocal(divisor)
    factor = f.variable(I64, f.intrinsic("abs", x, no))
    with f.when(factor.get().compare("uge", modulus)):
        factor.set(factor.get().binary("urem", modulus))
    # With one factor below the modulus, the high word is below the divisor.
    product = _product(factor.get() << shift, f.intrinsic("abs", y, no))
    estimate = _product(inverse, _high(product)) + product
    rest = _low(product) - (_high(estimate) + 1) * divisor
    rest = rest.compare("ugt", _low(estimate)).select(rest + divisor, rest)
    rest = f.intrinsic("umin", rest, rest - divisor).binary("lshr", shift)
    return (((x ^ y) < 0) & rest.ne(0)).select(modulus - rest, rest)


def _reciprocal(d: SsaValue) -> SsaValue:
    """`(2**128 - 1) // d - 2**64` for a `d` whose top bit is set, by Newton's method."""

    def down(value: SsaValue, bits: int) -> SsaValue:
        return value.binary("lshr", bits)

    top = down(d, 55).convert("sitofp", F64)
    v = (float(2**19 - 3 * 2**8) / top).convert("fptosi", I64)
    d40, is_odd = down(d, 24) + 1, d & 1
    v = (v << 11) - down(v * v * d40, 40) - 1
    v = (v << 13) + down(v * (2**60 - v * d40), 47)
    error = down(v, 1) * is_odd - v * (down(d, 1) + is_odd)
    v = (v << 31) + down(_high(_product(v, error)), 1)
    return v - _high(_product(v, d) + d.convert("zext", _WIDE)) - d


def _product(x: SsaValue, y: SsaValue) -> SsaValue:
    return x.convert("zext", _WIDE) * y.convert("zext", _WIDE)


def _high(wide: SsaValue) -> SsaValue:
    return _low(wide.binary("lshr", 64))


def _low(wide: SsaValue) -> SsaValue:
    return wide.convert("trunc", I64)
