"""Race detection with shadow memory: each address's last write and first read in a loop's run.

Each is kept as a *tag*: the number of the iteration among all so far, and that of the access site.
The loop runs in order on one thread, so an access races exactly if it finds the tag of an earlier
iteration of the same run, and one of the two writes. Tags of earlier runs need no clearing.

A page has a pair of tags for every eight bytes, until a smaller access divides it more finely.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.llvm import jit
from autopar.backends.llvm.builder import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Field,
    Function,
    Module,
    Slot,
    SsaValue,
)

_SITE_BITS, _PAGE_BITS, _TABLE_BITS = 20, 16, 16
_PAGE_BYTES, _TABLE_LENGTH = 1 << _PAGE_BITS, 1 << _TABLE_BITS
_WRITE, _READ, _PAIR_BYTES = Field(0, I64), Field(WORD, I64), 2 * WORD
_SHIFT_MASK = 3  # a page's entry holds, in its low bits, the logarithm of the bytes to a pair

# The words of the context, which every function takes first, as an integer.
_NOW, _FIRST, _START, _STEP, _COUNT, _IS_INCOMPLETE, _SITES = (
    Field(k * WORD, I64) for k in range(7)
)
_TABLE, _SEEN, _RECORDS, _LENGTHS = (Field(k * WORD, PTR) for k in range(7, 11))
_CONTEXT_WORDS = 11

_MOST_RECORDS, _MOST_AXES = 4096, 8
_RECORD_WORDS = 4 + _MOST_AXES  # two sites, their iterations, and the indices of the second
_UNKNOWN = -(1 << 63)  # an iteration of an earlier run

_EXPORTS = ("count_from", "begin", "next", "access", "outlive", "note", "forget", "release")


@dataclass(frozen=True)
class Collision:
    """The first time that one access site found the tag of another, from an earlier iteration."""

    first: int
    second: int
    first_iteration: int | None
    second_iteration: int
    indices: tuple[int, ...]


class Shadow:
    """The shadow memory of one instrumented run. Use it as a context manager."""

    def __init__(self, sites: int, loops: int) -> None:
        self._release = _load()
        self._context = np.zeros(_CONTEXT_WORDS, np.int64)
        self._table = np.zeros(_TABLE_LENGTH, np.int64)
        self._seen = np.zeros(sites * sites, np.uint8)
        self._records = np.zeros((_MOST_RECORDS, _RECORD_WORDS), np.int64)
        self.lengths = np.full(loops, -1, np.int64)  # the most iterations in a run of each loop
        parts: list[np.ndarray[Any, Any]] = [self._table, self._seen, self._records, self.lengths]
        for field, part in zip((_TABLE, _SEEN, _RECORDS, _LENGTHS), parts, strict=True):
            self._context[field.offset // WORD] = part.ctypes.data
        self._context[[_STEP.offset // WORD, _SITES.offset // WORD]] = 1, sites
        self.address = int(self._context.ctypes.data)

    def __enter__(self) -> Shadow:
        return self

    def __exit__(self, *_: object) -> None:
        self._release(self.address)

    @property
    def is_incomplete(self) -> bool:
        """Whether some access or collision went unrecorded, for want of room."""
        return bool(self._context[_IS_INCOMPLETE.offset // WORD])

    @property
    def collisions(self) -> list[Collision]:
        rows = self._records[: self._context[_COUNT.offset // WORD]].tolist()
        return [
            Collision(first, second, None if early == _UNKNOWN else early, late, tuple(indices))
            for first, second, early, late, *indices in rows
        ]


@cache
def _load() -> Callable[[int], object]:
    module = Module()
    for define in (
        _define_loops,
        _define_entry,
        _define_page,
        _define_record_collision,
        _define_accesses,
    ):
        define(module)
    _define_forget(module)
    _define_release(module)
    names = [f"shadow_{name}" for name in _EXPORTS]
    addresses = dict(zip(names, jit.load(jit.compile_object(module.text()), *names), strict=True))
    jit.provide(addresses)
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(addresses["shadow_release"])


def install() -> None:
    """Lets kernels that call the `shadow_*` functions be loaded."""
    _load()


def _arguments(f: Function) -> list[SsaValue]:
    return [f.arguments[0].convert("inttoptr", PTR), *f.arguments[1:]]


def _define_loops(module: Module) -> None:
    with module.function("shadow_count_from", I64, [I64] * 3, exported=True) as f:
        context, start, step = _arguments(f)
        _START(context).set(start)
        _STEP(context).set(step)
        f.ret(0)
    with module.function("shadow_begin", I64, [I64] * 3, exported=True) as f:
        context, loop, length = _arguments(f)
        _FIRST(context).set(_NOW(context).get() + 1)
        longest = Slot(_LENGTHS(context).get() + loop * WORD, I64)
        longest.set(f.intrinsic("smax", longest.get(), f.intrinsic("smax", length, 0)))
        f.ret(0)
    with module.function("shadow_next", I64, [I64], exported=True) as f:
        (context,) = _arguments(f)
        _NOW(context).set(_NOW(context).get() + 1)
        f.ret(0)


def _zeroed(f: Function, context: SsaValue, size: SsaValue | int) -> SsaValue:
    """New memory. The function returns null if there is none."""
    memory = f.call("calloc", PTR, size, 1)
    with f.when(memory.eq(0), rare=True):
        _IS_INCOMPLETE(context).set(1)
        f.ret(0)
    return memory


def _define_entry(module: Module) -> None:
    """Where the entry of an address's page is."""
    with module.function("entry", PTR, [PTR, I64]) as f:
        context, address = f.arguments
        upper, lower = (
            (address >> bits) & (_TABLE_LENGTH - 1)
            for bits in (_PAGE_BITS + _TABLE_BITS, _PAGE_BITS)
        )
        table = Slot(_TABLE(context).get() + upper * WORD, PTR)
        with f.when(table.get().eq(0), rare=True):
            table.set(_zeroed(f, context, _TABLE_LENGTH * WORD))
        f.ret(table.get() + lower * WORD)


def _pairs_of(entry: SsaValue) -> SsaValue:
    return (entry & ~_SHIFT_MASK).convert("inttoptr", PTR)


def _pair_at(entry: SsaValue, address: SsaValue) -> SsaValue:
    position = (address & (_PAGE_BYTES - 1)) >> (entry & _SHIFT_MASK)
    return _pairs_of(entry) + position * _PAIR_BYTES


def _define_page(module: Module) -> None:
    """The entry of an address's page, with a pair for every `1 << shift` bytes or fewer."""
    with module.function("page", I64, [PTR, I64, I64]) as f:
        context, address, shift = f.arguments
        place = f.call("entry", PTR, context, address)
        with f.when(place.eq(0), rare=True):
            f.ret(0)
        old = place.load(I64)
        with f.when(old.ne(0) & ((old & _SHIFT_MASK) <= shift)):
            f.ret(old)
        count = shift.like(_PAGE_BYTES) >> shift
        pairs = _zeroed(f, context, count * _PAIR_BYTES)
        with f.when(old.ne(0)):
            with f.count(0, count) as position:
                source = _pair_at(old, position << shift)
                f.call("memcpy", PTR, pairs + position * _PAIR_BYTES, source, _PAIR_BYTES)
            f.call("free", VOID, _pairs_of(old))
        place.store(pairs.convert("ptrtoint", I64) | shift)
        f.ret(place.load(I64))


def _define_record_collision(module: Module) -> None:
    """Records that a site found another's tag, once for each pair of sites."""
    with module.function("record_collision", VOID, [PTR, I64, I64]) as f:
        context, tag, site = f.arguments
        other, count = tag & ((1 << _SITE_BITS) - 1), _COUNT(context).get()
        seen = Slot(_SEEN(context).get() + (other * _SITES(context).get() + site), I8)
        with f.when(seen.get().ne(0)):
            f.ret()
        seen.set(1)
        with f.when(count >= _MOST_RECORDS):
            _IS_INCOMPLETE(context).set(1)
            f.ret()

        def iteration(stamp: SsaValue) -> SsaValue:
            position = stamp - _FIRST(context).get()
            value = _START(context).get() + position * _STEP(context).get()
            return (position >= 0).select(value, _UNKNOWN)

        record = _RECORDS(context).get() + count * (_RECORD_WORDS * WORD)
        words = other, site, iteration(tag >> _SITE_BITS), iteration(_NOW(context).get())
        for k, word in enumerate(words):
            (record + k * WORD).store(word)
        _COUNT(context).set(count + 1)


def _define_accesses(module: Module) -> None:
    # An access inside a loop. It gives the number of the collisions that it has recorded.
    with module.function("shadow_access", I64, [I64] * 5, exported=True) as f:
        context, start, size, site, writes = _arguments(f)
        shift = f.intrinsic("cttz", start | size | WORD, f.constant(I1, 0))
        first, now = (field(context).get() << _SITE_BITS for field in (_FIRST, _NOW))
        address, recorded = f.variable(I64, start), _COUNT(context).get()
        with f.forever() as done:
            entry = f.call("page", I64, context, address.get(), shift)
            f.jump_if(entry.eq(0), done, rare=True)
            pair = _pair_at(entry, address.get())
            written, read = _WRITE(pair).get(), _READ(pair).get()
            with f.when((written >= first) & (written < now), rare=True):
                f.call("record_collision", VOID, context, written, site)
            with f.when(writes.ne(0) & (read >= first) & (read < now), rare=True):
                f.call("record_collision", VOID, context, read, site)
            _WRITE(pair).set(writes.ne(0).select(now | site, written))
            _READ(pair).set((writes.eq(0) & (read < first)).select(now | site, read))
            address.set(address.get() + (entry.like(1) << (entry & _SHIFT_MASK)))
            f.jump_if(address.get() >= start + size, done)
        f.ret(_COUNT(context).get() - recorded)
    # A read, outside any loop, of a word that no loop should have written.
    with module.function("shadow_outlive", I64, [I64] * 3, exported=True) as f:
        context, place, site = _arguments(f)
        entry = f.call("page", I64, context, place, _SHIFT_MASK)
        with f.when(entry.ne(0)):
            written = _WRITE(_pair_at(entry, place)).get()
            with f.when(written.ne(0)):
                f.call("record_collision", VOID, context, written, site)
        f.ret(0)
    # Gives the latest few records one of their indices.
    with module.function("shadow_note", I64, [I64] * 4, exported=True) as f:
        context, fresh, axis, index = _arguments(f)
        with f.count(_COUNT(context).get() - fresh, _COUNT(context).get()) as position:
            (_RECORDS(context).get() + (position * _RECORD_WORDS + 4 + axis) * WORD).store(index)
        f.ret(0)


def _define_forget(module: Module) -> None:
    """Clears the tags of memory that is put to a new use."""
    with module.function("shadow_forget", I64, [I64] * 3, exported=True) as f:
        context, start, size = _arguments(f)
        address = f.variable(I64, start)
        with f.forever() as done:
            f.jump_if(address.get() >= start + size, done)
            last = f.intrinsic("smin", address.get() | (_PAGE_BYTES - 1), start + size - 1)
            place = f.call("entry", PTR, context, address.get())
            f.jump_if(place.eq(0), done, rare=True)
            entry = place.load(I64)
            with f.when(entry.ne(0)):
                low, high = (_pair_at(entry, end) for end in (address.get(), last))
                reach = high.convert("ptrtoint", I64) - low.convert("ptrtoint", I64)
                f.call("memset", PTR, low, f.constant(I32, 0), reach + _PAIR_BYTES)
            address.set(last + 1)
        f.ret(0)


def _define_release(module: Module) -> None:
    with module.function("shadow_release", I64, [I64], exported=True) as f:
        (context,) = _arguments(f)
        with f.count(0, _TABLE_LENGTH) as upper:
            table = (_TABLE(context).get() + upper * WORD).load(PTR)
            with f.when(table.ne(0), rare=True):
                with f.count(0, _TABLE_LENGTH) as lower:
                    entry = (table + lower * WORD).load(I64)
                    with f.when(entry.ne(0), rare=True):
                        f.call("free", VOID, _pairs_of(entry))
                f.call("free", VOID, table)
        f.ret(0)
