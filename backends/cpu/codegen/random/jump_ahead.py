"""RNG jump-ahead: skips a run of uniform draws in the ordered section, and makes them after it."""

from __future__ import annotations

from autopar.analysis.ir import rng_ops
from autopar.analysis.ir.rng_ops import CORE
from autopar.backends.cpu.codegen.random.bit_generators import Bits, Recipe, advance
from autopar.backends.llvm.builder import I64, PTR, WORD, Field, SsaValue

_ENTRY_BYTES = rng_ops.ENTRY_WORDS * WORD
_RUNS = Field(0, I64)  # in the head of a list
_STATE = Field(0, I64), Field(WORD, I64)
_WANTED_AT, _LENGTH = Field(2 * WORD, PTR), Field(3 * WORD, I64)


def _entry(runs: SsaValue, number: SsaValue) -> SsaValue:
    return runs + (number + 1) * _ENTRY_BYTES


def _fill(bits: Bits, address: SsaValue, length: SsaValue) -> None:
    """Stores uniform draws, made from a copy of the state so that it can live in registers."""
    own = Bits(bits.engine, bits.f.reserve(f"[{bits.engine.words} x i64]"))
    for k in range(bits.engine.core_words):
        own.word(CORE + k).set(bits.word(CORE + k).get())
    with bits.f.count(0, length) as place:
        (address + place * WORD).store(own.unit())
    bits.set_wide(CORE, own.wide(CORE))


def _defer(bits: Bits, runs: SsaValue, address: SsaValue, length: SsaValue) -> None:
    with bits.f.when(length < rng_ops.SHORTEST_JUMP_AHEAD):
        _fill(bits, address, length)
        bits.f.ret(0)
    entry = _entry(runs, _RUNS(runs).get())
    _RUNS(runs).set(_RUNS(runs).get() + 1)
    for k, field in enumerate(_STATE):
        field(entry).set(bits.word(CORE + k).get())
    _WANTED_AT(entry).set(address)
    _LENGTH(entry).set(length)
    advance(bits, length)


def _finish(shared: Bits, runs: SsaValue) -> None:
    """Makes the deferred runs.

    It reads only the increment of the shared generator, which another chunk may be advancing.
    """
    own = Bits(shared.engine, shared.f.reserve(f"[{shared.engine.words} x i64]"))
    own.set_wide(CORE + 2, shared.wide(CORE + 2))
    with shared.f.count(0, _RUNS(runs).get()) as number:
        entry = _entry(runs, number)
        for k, field in enumerate(_STATE):
            own.word(CORE + k).set(field(entry).get())
        _fill(own, _WANTED_AT(entry).get(), _LENGTH(entry).get())


RECIPES: dict[str, Recipe] = {"defer_unit": _defer, "finish_unit": _finish}
