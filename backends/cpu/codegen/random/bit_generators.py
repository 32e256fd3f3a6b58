"""Bit generators (PCG64, SFC64, Philox, Mersenne twister): next output, and PCG jump-ahead."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host.numpy_rng_symbols import PCG_MULTIPLIER
from autopar.analysis.ir import rng_ops
from autopar.analysis.ir.rng_ops import CORE, TWISTER_LENGTH, RngEngine
from autopar.backends.llvm.builder import (
    F64,
    I32,
    I64,
    PTR,
    WORD,
    Function,
    Operand,
    Slot,
    SsaValue,
)

I128 = "i128"
# Takes the generator and the operands. One that has no result of its own gives None.
Recipe: TypeAlias = Callable[..., "SsaValue | None"]

_CHEAP_MULTIPLIER = 0xDA942042E4DD58B5
_TWISTER_REACH, _TWISTER_MATRIX = 397, 0x9908B0DF
_PHILOX_MULTIPLIERS = (0xD2E7470EE14C6C93, 0xCA5A826395121157)
_PHILOX_KEY_STEPS = (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)
_PHILOX_ROUNDS = 10


def right(number: SsaValue, count: Operand) -> SsaValue:
    return number.binary("lshr", count)


def resized(number: SsaValue, type: str) -> SsaValue:
    """An unsigned integer in another width."""
    return number.convert("zext" if int(type[1:]) > int(number.type[1:]) else "trunc", type)


@dataclass(frozen=True)
class Bits:
    """A bit generator's state record, in the LLVM function being written."""

    engine: RngEngine
    record: SsaValue

    @property
    def f(self) -> Function:
        return self.record.function

    def word(self, position: int, type: str = I64) -> Slot:
        return Slot(self.record + position * WORD, type)

    def wide(self, position: int) -> SsaValue:
        low, high = (resized(self.word(position + k).get(), I128) for k in range(2))
        return (high << 64) | low

    def set_wide(self, position: int, number: SsaValue) -> None:
        self.word(position).set(resized(number, I64))
        self.word(position + 1).set(resized(right(number, 64), I64))

    def key(self, index: Operand) -> Slot:
        """A word of the Mersenne twister."""
        return Slot(self.record + (CORE + 1) * WORD + self.f.coerce(index, I64) * 4, I32)

    def define(
        self, name: str, result: str, recipe: Recipe, types: list[str], attributes: str
    ) -> SsaValue:
        """The address of a function that takes a record, and then operands of these types."""
        module, symbol = self.f.module, f"draw.{self.engine.name}.{name}.{len(types)}"
        if not module.defines(symbol):
            with module.function(symbol, result, [PTR, *types], attributes=attributes) as f:
                given = recipe(Bits(self.engine, f.arguments[0]), *f.arguments[1:])
                f.ret(0 if given is None else given)
        return self.f.symbol(symbol)

    def call_helper(
        self,
        name: str,
        result: str,
        recipe: Recipe,
        *operands: SsaValue,
        attributes: str = "noinline",
        scopes: str = "",
    ) -> SsaValue:
        callee = self.define(name, result, recipe, [o.type for o in operands], attributes)
        arguments = ", ".join(map(str, (self.record, *operands)))
        return self.f.emit(result, f"call {result} {callee.ref}({arguments}){scopes}")

    def next64(self) -> SsaValue:
        if self.engine is rng_ops.MT19937:
            high, low = _two_from_twister(self)
            return (resized(high, I64) << 32) | resized(low, I64)
        return _OUTPUTS[self.engine](self)

    def next32(self) -> SsaValue:
        if self.engine is rng_ops.MT19937:
            return _twister(self)
        f, has_half, half = self.f, self.word(rng_ops.HAS_HALF), self.word(rng_ops.HALF)
        result, is_fresh = f.variable(I64, half.get()), has_half.get().eq(0)
        with f.when(is_fresh):
            result.set(self.next64())
            half.set(right(result.get(), 32))
        has_half.set(resized(is_fresh, I64))
        return resized(result.get(), I32)

    def unit(self) -> SsaValue:
        """A multiple of 2**-53 in [0, 1)."""
        if self.engine is rng_ops.MT19937:
            high, low = _two_from_twister(self)
            whole = (resized(right(high, 5), I64) << 26) | resized(right(low, 6), I64)
        else:
            whole = right(self.next64(), 11)
        return whole.convert("sitofp", F64) * 2.0**-53


def _pcg(bits: Bits) -> SsaValue:
    state = bits.wide(CORE) * PCG_MULTIPLIER + bits.wide(CORE + 2)
    bits.set_wide(CORE, state)
    high = resized(right(state, 64), I64)
    mixed = high ^ resized(state, I64)
    return bits.f.intrinsic("fshr", mixed, mixed, right(high, 58))


def _pcg_dxsm(bits: Bits) -> SsaValue:
    low, high = bits.word(CORE).get(), bits.word(CORE + 1).get()
    bits.set_wide(CORE, bits.wide(CORE) * _CHEAP_MULTIPLIER + bits.wide(CORE + 2))
    high = (high ^ right(high, 32)) * _CHEAP_MULTIPLIER
    return (high ^ right(high, 48)) * (low | 1)


def _sfc(bits: Bits) -> SsaValue:
    slots = [bits.word(CORE + k) for k in range(4)]
    a, b, c, counter = (slot.get() for slot in slots)
    output = a + b + counter
    rotated = bits.f.intrinsic("fshl", c, c, 24)
    following = (b ^ right(b, 11), c + (c << 3), rotated + output, counter + 1)
    for slot, value in zip(slots, following, strict=True):
        slot.set(value)
    return output


def _philox(bits: Bits) -> SsaValue:
    used = bits.word(CORE + 10)
    with bits.f.when(used.get().compare("uge", 4)):
        bits.call_helper("refill", I64, _refill_philox)
        used.set(0)
    position = used.get()
    used.set(position + 1)
    return (bits.record + (CORE + 6) * WORD + position * WORD).load(I64)


def _refill_philox(bits: Bits) -> None:
    low = bits.wide(CORE) + 1
    bits.set_wide(CORE, low)
    bits.set_wide(CORE + 2, bits.wide(CORE + 2) + resized(low.eq(0), I128))
    words = [bits.word(CORE + k).get() for k in range(4)]
    keys = [bits.word(CORE + 4 + k).get() for k in range(2)]
    for _ in range(_PHILOX_ROUNDS):
        first, second = (resized(words[2 * k], I128) * _PHILOX_MULTIPLIERS[k] for k in range(2))
        words = [
            resized(right(second, 64), I64) ^ words[1] ^ keys[0],
            resized(second, I64),
            resized(right(first, 64), I64) ^ words[3] ^ keys[1],
            resized(first, I64),
        ]
        keys = [key + step for key, step in zip(keys, _PHILOX_KEY_STEPS, strict=True)]
    for k, word in enumerate(words):
        bits.word(CORE + 6 + k).set(word)


def _tempered(bits: Bits, position: SsaValue) -> Slot:
    return Slot(bits.record + rng_ops.TEMPERED * WORD + position * 4, I32)


def _twister(bits: Bits) -> SsaValue:
    used = bits.word(CORE)
    position = bits.f.variable(I64, used.get())
    with bits.f.when(
        position.get().compare("uge", bits.word(rng_ops.TEMPERED_END).get()), rare=True
    ):
        position.set(bits.call_helper("refill", I64, _refill_twister))
    used.set(position.get() + 1)
    return _tempered(bits, position.get()).get()


def _two_from_twister(bits: Bits) -> tuple[SsaValue, SsaValue]:
    f, used = bits.f, bits.word(CORE)
    position, outputs = used.get(), [f.variable(I32) for _ in range(2)]
    end = bits.word(rng_ops.TEMPERED_END).get()
    with f.block() as done:
        with f.when(position.compare("uge", f.intrinsic("usub.sat", end, 1)), rare=True):
            for output in outputs:
                output.set(bits.call_helper("one_output", I32, _twister))
            f.jump(done)
        for k, output in enumerate(outputs):
            output.set(_tempered(bits, position + k).get())
        used.set(position + 2)
    return outputs[0].get(), outputs[1].get()


def _refill_twister(bits: Bits) -> SsaValue:
    """Tempers all the outputs at once, in vector lanes. Gives the position of the next."""
    used = bits.word(CORE)
    with bits.f.when(used.get().compare("uge", TWISTER_LENGTH)):
        _twist(bits)
        used.set(0)
    with bits.f.count(0, TWISTER_LENGTH) as k:
        y = bits.key(k).get()
        y ^= right(y, 11)
        y ^= (y << 7) & 0x9D2C5680
        y ^= (y << 15) & 0xEFC60000
        _tempered(bits, k).set(y ^ right(y, 18))
    bits.word(rng_ops.TEMPERED_END).set(TWISTER_LENGTH)
    return used.get()


def _twist(bits: Bits) -> None:
    def renew(index: Operand, following: Operand, distant: Operand) -> None:
        y = (bits.key(index).get() & 0x80000000) | (bits.key(following).get() & 0x7FFFFFFF)
        bits.key(index).set(bits.key(distant).get() ^ right(y, 1) ^ (-(y & 1) & _TWISTER_MATRIX))

    wrap_at, last = TWISTER_LENGTH - _TWISTER_REACH, TWISTER_LENGTH - 1
    with bits.f.count(0, wrap_at) as k:
        renew(k, k + 1, k + _TWISTER_REACH)
    with bits.f.count(wrap_at, last) as k:
        renew(k, k + 1, k - wrap_at)
    renew(last, 0, _TWISTER_REACH - 1)


_OUTPUTS = {
    rng_ops.PCG64: _pcg,
    rng_ops.PCG64DXSM: _pcg_dxsm,
    rng_ops.SFC64: _sfc,
    rng_ops.PHILOX: _philox,
}


def multiplier_of(engine: RngEngine) -> int:
    return {rng_ops.PCG64: PCG_MULTIPLIER, rng_ops.PCG64DXSM: _CHEAP_MULTIPLIER}[engine]


def advance(bits: Bits, count: SsaValue) -> None:
    """Jumps a PCG generator `count` outputs ahead, by repeated squaring of its affine step."""
    f = bits.f
    factor, term = f.variable(I128, multiplier_of(bits.engine)), f.variable(I128)
    term.set(bits.wide(CORE + 2))
    left = f.variable(I64, count)
    with f.forever() as done:
        f.jump_if(left.get().eq(0), done)
        state = bits.wide(CORE)
        bits.set_wide(CORE, (left.get() & 1).ne(0).select(state * factor.get() + term.get(), state))
        term.set(term.get() * (factor.get() + 1))
        factor.set(factor.get() * factor.get())
        left.set(right(left.get(), 1))


def copy(bits: Bits, source: SsaValue) -> None:
    bits.f.call("memcpy", PTR, bits.record, source, bits.engine.words * WORD)
