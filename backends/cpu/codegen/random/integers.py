"""Bounded random integers by rejection sampling: Lemire's method, masking and CPython's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from autopar.analysis.ir import rng_ops
from autopar.backends.cpu.codegen.random.bit_generators import Bits, Recipe, resized, right
from autopar.backends.llvm.builder import I1, I64, SsaValue

_Source = Callable[[], SsaValue]


def _narrow(bits: Bits, width: int) -> SsaValue:
    """The next few bits of a 32-bit output."""
    left, held = bits.word(rng_ops.NARROW_LEFT), bits.word(rng_ops.NARROW_BITS)
    with bits.f.when(left.get().eq(0)):
        held.set(resized(bits.next32(), I64))
        left.set(32 // width)
    piece = resized(held.get(), f"i{width}")
    held.set(right(held.get(), width))
    left.set(left.get() - 1)
    return piece


def _by_product(source: _Source, width: int, most: SsaValue) -> SsaValue:
    """Lemire's method: the high half of a product, unless the low half shows it to be biased."""
    f, single, double = most.function, f"i{width}", f"i{2 * width}"
    count, product = resized(most, double) + 1, f.variable(double)
    with f.forever() as done:
        product.set(resized(source(), double) * count)
        low = resized(product.get(), single)
        doubtful = f.label()
        f.jump_if(low.compare("ule", resized(most, single)), doubtful, rare=True)
        f.jump(done)
        f.place(doubtful)
        short = resized(count, single)
        threshold = (-short).binary("urem", f.intrinsic("umax", short, 1))
        f.jump_if(low.compare("uge", threshold), done)
    return resized(right(product.get(), width), I64)


def _by_mask(source: _Source, width: int, most: SsaValue) -> SsaValue:
    f, value = most.function, most.function.variable(I64)
    mask = right(most.like(-1), f.intrinsic("ctlz", most, f.constant(I1, 0)))
    with f.forever() as done:
        value.set(resized(source(), I64) & mask)
        f.jump_if(value.get().compare("ule", most), done)
    return value.get()


def _bounded(
    method: Callable[[_Source, int, SsaValue], SsaValue], width: int, bits: Bits, most: SsaValue
) -> SsaValue:
    f = bits.f
    with f.when(most.eq(0)):
        f.ret(0)
    if width < 32:
        return method(lambda: _narrow(bits, width), width, most)

    def wide(inner: Bits, limit: SsaValue) -> SsaValue:
        return method(inner.next64, 64, limit)

    with f.when(most.compare("ugt", 0xFFFF_FFFF), rare=True):
        f.ret(bits.call_helper(f"wide{method.__name__}", I64, wide, most, attributes=""))
    return method(bits.next32, 32, most)


def _bit(bits: Bits, most: SsaValue) -> SsaValue:
    with bits.f.when(most.eq(0)):
        bits.f.ret(0)
    return resized(_narrow(bits, 1), I64)


def _getrandbits(bits: Bits, count: SsaValue) -> SsaValue:
    """`random.getrandbits`, for a count from 0 to 63. The low word is drawn first."""
    f = bits.f
    with f.when(count <= 0):
        f.ret(0)
    low = resized(bits.next32(), I64)
    with f.when(count <= 32):
        f.ret(right(low, 32 - count))
    return low | (right(resized(bits.next32(), I64), (64 - count) & 31) << 32)


def _below(bits: Bits, limit: SsaValue) -> SsaValue:
    f, limit = bits.f, bits.f.intrinsic("smax", limit, 1)
    count, value = 64 - f.intrinsic("ctlz", limit, f.constant(I1, 0)), f.variable(I64)
    with f.forever() as done:
        value.set(bits.call_helper("bits", I64, _getrandbits, count, attributes="alwaysinline"))
        f.jump_if(value.get() < limit, done)
    return value.get()


RECIPES: dict[str, Recipe] = {
    **{
        f"{name}{suffix}": partial(_bounded, method, width)
        for name, method in (("lemire", _by_product), ("masked", _by_mask))
        for suffix, width in (("_8", 8), ("_16", 16), ("", 32))
    },
    "bit": _bit,
    "drop_narrow": lambda bits: bits.word(rng_ops.NARROW_LEFT).set(0),
    "bits": _getrandbits,
    "below": _below,
}
