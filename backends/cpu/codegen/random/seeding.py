"""RNG seeding: NumPy's SeedSequence, and the Mersenne twister's own two ways."""

from __future__ import annotations

import itertools

from autopar.analysis.host.numpy_rng_symbols import PCG_MULTIPLIER
from autopar.analysis.ir import rng_ops
from autopar.analysis.ir.rng_ops import CORE, TWISTER_LENGTH
from autopar.backends.cpu.codegen.random.bit_generators import I128, Bits, Recipe, resized, right
from autopar.backends.llvm.builder import I32, I64, Slot, SsaValue

_POOL = 4
_SFC_WARM_UP = 12


class _Hash:
    """A hash of 32-bit words whose constant changes with each one."""

    def __init__(self, bits: Bits, start: int, multiplier: int) -> None:
        self._constant, self._multiplier = bits.f.variable(I32, start), multiplier

    def __call__(self, word: SsaValue) -> SsaValue:
        word ^= self._constant.get()
        self._constant.set(self._constant.get() * self._multiplier)
        word *= self._constant.get()
        return word ^ right(word, 16)


def _mix_into(slot: Slot, word: SsaValue) -> None:
    mixed = slot.get() * 0xCA01F9DD - word * 0x4973F715
    slot.set(mixed ^ right(mixed, 16))


def _pool_of(bits: Bits, entropy_count: SsaValue, numbers: tuple[SsaValue, ...]) -> list[SsaValue]:
    f, room = bits.f, 2 * len(numbers) + _POOL
    memory, length = f.reserve(f"[{room} x i32]"), f.variable(I64, 0)
    for k in range(room):
        Slot(memory + 4 * k, I32).set(0)
    for k, number in enumerate(numbers):
        # A spawn key begins after a whole pool of entropy.
        padded = f.intrinsic("smax", length.get(), _POOL)
        start, high = entropy_count.eq(k).select(padded, length.get()), right(number, 32)
        Slot(memory + start * 4, I32).set(resized(number, I32))
        Slot(memory + start * 4 + 4, I32).set(resized(high, I32))
        length.set(start + 1 + resized(high.ne(0), I64))
    hashed = _Hash(bits, 0x43B0D7E5, 0x931E8875)
    pool = [f.variable(I32, hashed((memory + 4 * k).load(I32))) for k in range(_POOL)]
    for source, target in itertools.permutations(pool, 2):
        _mix_into(target, hashed(source.get()))
    with f.count(_POOL, length.get()) as position:
        for target in pool:
            _mix_into(target, hashed((memory + position * 4).load(I32)))
    return [slot.get() for slot in pool]


def _seed_from_sequence(bits: Bits, entropy_count: SsaValue, *numbers: SsaValue) -> None:
    _seed_from_pool(bits, *_pool_of(bits, entropy_count, numbers))


def _seed_from_pool(bits: Bits, *pool: SsaValue) -> None:
    """Seeds a record, which must be all zeros, from a SeedSequence's entropy pool."""
    hashed = _Hash(bits, 0x8B51F9DD, 0x58F38DED)
    if bits.engine is rng_ops.MT19937:
        with bits.f.count(0, TWISTER_LENGTH // _POOL) as group:
            for k, word in enumerate(pool):
                bits.key(group * _POOL + k).set(hashed(resized(word, I32)))
        bits.key(0).set(1 << 31)
        bits.word(CORE).set(TWISTER_LENGTH - 1)
        return
    halves = [resized(hashed(resized(word, I32)), I64) for word in pool * 2]
    words = [low | (high << 32) for low, high in zip(halves[::2], halves[1::2], strict=True)]
    if bits.engine is rng_ops.SFC64:
        for k, value in enumerate((*words[:3], words[0].like(1))):
            bits.word(CORE + k).set(value)
        with bits.f.count(0, _SFC_WARM_UP):
            bits.next64()
    elif bits.engine is rng_ops.PHILOX:
        for k in range(2):
            bits.word(CORE + 4 + k).set(words[k])
        bits.word(CORE + 10).set(4)
    else:
        start, stream = (
            (resized(words[k], I128) << 64) | resized(words[k + 1], I128) for k in (0, 2)
        )
        step = (stream << 1) | 1
        bits.set_wide(CORE, (step + start) * PCG_MULTIPLIER + step)
        bits.set_wide(CORE + 2, step)


def _scrambled(word: SsaValue) -> SsaValue:
    return word ^ right(word, 30)


def _seed_from_word(bits: Bits, seed: SsaValue) -> None:
    word = bits.f.variable(I32, resized(seed, I32))
    with bits.f.count(0, TWISTER_LENGTH) as k:
        bits.key(k).set(word.get())
        word.set(_scrambled(word.get()) * 1812433253 + resized(k + 1, I32))
    bits.word(CORE).set(TWISTER_LENGTH)
    bits.word(rng_ops.TEMPERED_END).set(0)
    bits.word(rng_ops.HAS_GAUSSIAN).set(0)
    bits.word(rng_ops.GAUSSIAN).set(0)


def _seed_from_words(bits: Bits, seed: SsaValue) -> None:
    """Seeds the twister from an array of one 32-bit word, or of two if the seed needs them."""
    f, last_place = bits.f, resized(right(seed, 32).ne(0), I64)
    _seed_from_word(bits, seed.like(19650218))
    position = f.variable(I64, 1)

    def stir(multiplier: int, term: SsaValue) -> None:
        k = position.get()
        mixed = bits.key(k).get() ^ (_scrambled(bits.key(k - 1).get()) * multiplier)
        bits.key(k).set(mixed + resized(term, I32))
        position.set(k + 1)
        with f.when(k.eq(TWISTER_LENGTH - 1)):
            bits.key(0).set(bits.key(k).get())
            position.set(1)

    with f.count(0, TWISTER_LENGTH) as step:
        place = step & last_place
        stir(1664525, right(seed, place * 32) + place)
    with f.count(1, TWISTER_LENGTH):
        stir(1566083941, -position.get())
    bits.key(0).set(1 << 31)


RECIPES: dict[str, Recipe] = {
    "seed_sequence": _seed_from_sequence,
    "seed_pool": _seed_from_pool,
    "seed_word": _seed_from_word,
    "seed_words": _seed_from_words,
}
