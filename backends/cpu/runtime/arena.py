"""Arena allocator: a list of reusable buffers for each task, over a process-wide buffer cache."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from autopar.backends.cpu.runtime import abi
from autopar.backends.cpu.runtime.abi import ARENA, CAPACITY, DATA, LENGTH, NEXT_BUFFER, Atomic
from autopar.backends.llvm.builder import (
    GLUE,
    I1,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Field,
    Function,
    Module,
    SsaValue,
)

SMALLEST_BYTES = 64
LARGE_BYTES = 256 << 10  # from about here on, malloc hands freed pages back to the system
MOST_DEAD_BUFFERS = 16
CACHE_BYTES = 256 << 20
CACHE_SLOTS = 8
_HUGE_BYTES = CACHE_BYTES // 2
_TOLERATED_WASTE = 4096  # besides half of the request
_HUGE_PAGE_BYTES = 4 << 20
_MADV_HUGEPAGE = 14

# The cache keeps large freed buffers, oldest first, so that the next call takes no page faults.
# Nobody waits for its lock: a thread that finds it taken uses malloc or free instead.
_CACHE_LOCKED = Atomic(0)
_CACHE_COUNT = Field(8, I64)
_CACHE_TOTAL = Field(16, I64)
_CACHE_ENTRIES = 24
_ENTRY_BYTES = 16  # DATA and CAPACITY, as in a Buffer
_CACHE_RECORD_BYTES = _CACHE_ENTRIES + CACHE_SLOTS * _ENTRY_BYTES


def define(module: Module) -> None:
    module.define_global("cache", f"internal global [{_CACHE_RECORD_BYTES} x i8] zeroinitializer")
    _define_remove_from_cache(module)
    _define_take_from_cache(module)
    _define_discard(module)
    _define_advise(module)
    _define_obtain(module)
    _define_replenish(module)
    _define_allocate(module)
    _define_grow(module)
    _define_free_arena(module)


def release(f: Function, task: SsaValue) -> None:
    """Frees every buffer of the task."""
    with f.when(ARENA(task).get().ne(0)):
        f.call("free_arena", VOID, task)


def shed_excess(f: Function, buffer: SsaValue, used: SsaValue) -> None:
    """Gives the system back the pages that a list reserved and an array will never need."""
    page = os.sysconf("SC_PAGESIZE")
    data = DATA(buffer).get().convert("ptrtoint", I64)
    first, end = (data + used + page) & -page, (data + CAPACITY(buffer).get()) & -page
    with f.when(end - first > used + LARGE_BYTES):
        f.call(
            "madvise",
            I32,
            first.convert("inttoptr", PTR),
            end - first,
            f.constant(I32, mmap.MADV_DONTNEED),
        )


def recover_from_fork(f: Function) -> None:
    """Forgets the cache if another thread was changing it at the fork."""
    cache = f.symbol("cache")
    with f.when(_CACHE_LOCKED.load(cache).ne(0)):
        _CACHE_COUNT(cache).set(0)
        _CACHE_TOTAL(cache).set(0)
        _CACHE_LOCKED.store(cache, 0)


def _fits(record: SsaValue, size: SsaValue) -> SsaValue:
    """Whether a buffer holds `size` bytes with little waste. A negative size counts as huge."""
    capacity = CAPACITY(record).get()
    is_snug = (capacity - size).compare("ule", (size >> 1) + _TOLERATED_WASTE)
    return capacity.compare("uge", size) & is_snug


def _entry(cache: SsaValue, index: SsaValue) -> SsaValue:
    return cache + _CACHE_ENTRIES + index * _ENTRY_BYTES


@contextmanager
def _cache_if_free(f: Function) -> Iterator[SsaValue]:
    cache = f.symbol("cache")
    with f.when(_CACHE_LOCKED.replace(cache, 0, 1)):
        yield cache
        _CACHE_LOCKED.store(cache, 0, "release")


@contextmanager
def _each_buffer(f: Function, task: SsaValue) -> Iterator[SsaValue]:
    cursor = f.variable(PTR, ARENA(task).get())
    with f.forever() as end:
        buffer = cursor.get()
        f.jump_if(buffer.eq(0), end)
        cursor.set(NEXT_BUFFER(buffer).get())
        yield buffer


@contextmanager
def _each_dead_buffer(
    f: Function, task: SsaValue, roots: SsaValue, count: SsaValue
) -> Iterator[SsaValue]:
    with _each_buffer(f, task) as buffer, f.block() as live:
        with f.count(0, count) as index:
            f.jump_if((roots + index * WORD).load(PTR).eq(buffer), live)
        yield buffer


def _define_remove_from_cache(module: Module) -> None:
    with module.function("remove_from_cache", PTR, [I64], attributes=GLUE) as f:
        (index,) = f.arguments
        cache = f.symbol("cache")
        entry = _entry(cache, index)
        data, left = DATA(entry).get(), _CACHE_COUNT(cache).get() - 1
        _CACHE_COUNT(cache).set(left)
        _CACHE_TOTAL(cache).set(_CACHE_TOTAL(cache).get() - CAPACITY(entry).get())
        f.call("memmove", PTR, entry, entry + _ENTRY_BYTES, (left - index) * _ENTRY_BYTES)
        f.ret(data)


def _free_oldest(f: Function) -> None:
    f.call("free", VOID, f.call("remove_from_cache", PTR, 0))


def _define_take_from_cache(module: Module) -> None:
    """Fills an empty buffer from the newest entry that fits, the likeliest to be warm."""
    with module.function("take_from_cache", VOID, [PTR, I64, I1], attributes=GLUE) as f:
        buffer, size, will_grow = f.arguments
        with _cache_if_free(f) as cache, f.block() as found:
            count = _CACHE_COUNT(cache).get()
            with f.count(0, count) as age:
                index = count - 1 - age
                is_roomy = CAPACITY(_entry(cache, index)).get().compare("uge", size)
                with f.when(_fits(_entry(cache, index), size) | (will_grow & is_roomy)):
                    CAPACITY(buffer).set(CAPACITY(_entry(cache, index)).get())
                    DATA(buffer).set(f.call("remove_from_cache", PTR, index))
                    f.jump(found)


def _define_discard(module: Module) -> None:
    """Empties a buffer, into the cache if its memory is worth keeping."""
    with module.function("autopar_discard", VOID, [PTR], exported=True, attributes=GLUE) as f:
        (buffer,) = f.arguments
        data, capacity = f.variable(PTR, DATA(buffer).get()), CAPACITY(buffer).get()
        DATA(buffer).set(0)
        CAPACITY(buffer).set(0)
        is_worth_keeping = (capacity >= LARGE_BYTES) & (capacity <= CACHE_BYTES)
        with f.when(is_worth_keeping), _cache_if_free(f) as cache:
            count, total = _CACHE_COUNT(cache), _CACHE_TOTAL(cache)
            with f.forever() as has_room:
                is_light = total.get() + capacity <= CACHE_BYTES
                f.jump_if((count.get() < CACHE_SLOTS) & is_light, has_room)
                _free_oldest(f)
            entry = _entry(cache, count.get())
            DATA(entry).set(data.get())
            CAPACITY(entry).set(capacity)
            count.set(count.get() + 1)
            total.set(total.get() + capacity)
            data.set(0)
        f.call("free", VOID, data.get())


def _define_advise(module: Module) -> None:
    with module.function("advise", VOID, [PTR, I64]) as f:
        data, size = f.arguments
        if sys.platform == "linux":
            with f.when(size >= _HUGE_PAGE_BYTES):
                # Rounding down leaves malloc's mapping in one piece, which realloc can then move
                # without copying.
                lead = data.convert("ptrtoint", I64) & (os.sysconf("SC_PAGESIZE") - 1)
                f.call("madvise", I32, data + -lead, size + lead, f.constant(I32, _MADV_HUGEPAGE))


def _define_obtain(module: Module) -> None:
    """Gives a buffer `size` bytes from the C library, keeping its contents; false if it cannot."""
    with module.function("obtain", I1, [PTR, I64, I1], attributes=GLUE) as f:
        buffer, size, zeroed = f.arguments
        data = f.variable(PTR)
        with f.forever() as obtained:
            with f.when(zeroed):
                data.set(f.call("calloc", PTR, size, 1))
            with f.when(~zeroed):
                data.set(f.call("realloc", PTR, DATA(buffer).get(), size))
            f.jump_if(data.get().ne(0), obtained)
            made_room = f.variable(I1, 0)
            with _cache_if_free(f) as cache, f.when(_CACHE_COUNT(cache).get() > 0):
                _free_oldest(f)
                made_room.set(1)
            with f.when(~made_room.get()):
                f.ret(0)
        f.call("advise", VOID, data.get(), size)
        DATA(buffer).set(data.get())
        CAPACITY(buffer).set(size)
        f.ret(1)


def _define_replenish(module: Module) -> None:
    """The slow path of allocation, for when no dead buffer fits."""
    parameters = [PTR, I64, I1, PTR, I64, I1]
    with module.function("replenish", PTR, parameters, attributes=GLUE) as f:
        task, size, zeroed, roots, root_count, is_crowded = f.arguments
        is_large = size.compare("uge", LARGE_BYTES)
        empty, room = f.variable(PTR, 0), f.variable(I64, size)
        with _each_dead_buffer(f, task, roots, root_count) as dead:
            # A temporary that grows a little with each step gets room for many steps to come.
            lack = size - CAPACITY(dead).get()
            with f.when(lack.compare("ult", size >> 4) & (size > 0) & (size < _HUGE_BYTES)):
                room.set(size + (size >> 2))
            with f.when(is_large | is_crowded):
                f.call("autopar_discard", VOID, dead)
            empty.set(DATA(dead).get().eq(0).select(dead, empty.get()))
        with f.when(empty.get().eq(0)):
            record = f.call("calloc", PTR, abi.BUFFER_BYTES, 1)
            with f.when(record.eq(0)):
                f.ret(0)
            NEXT_BUFFER(record).set(ARENA(task).get())
            ARENA(task).set(record)
            empty.set(record)
        buffer = empty.get()
        LENGTH(buffer).set(0)
        abi.PLACE(buffer).set(0)
        with f.when(is_large):
            f.call("take_from_cache", VOID, buffer, size, f.constant(I1, 0))
            with f.when(DATA(buffer).get().ne(0)):
                _clear_if(f, zeroed, buffer, size)
                f.ret(buffer)
        # Memory kept for later must not raise the peak of a program that has just grown.
        with (
            f.when(size.compare("uge", _HUGE_BYTES)),
            _cache_if_free(f) as cache,
            f.forever() as emptied,
        ):
            f.jump_if(_CACHE_COUNT(cache).get().eq(0), emptied)
            _free_oldest(f)
        f.ret(f.call("obtain", I1, buffer, room.get(), zeroed).select(buffer, 0))


def _clear_if(f: Function, zeroed: SsaValue, buffer: SsaValue, size: SsaValue) -> None:
    with f.when(zeroed):
        f.call("memset", PTR, DATA(buffer).get(), f.constant(I32, 0), size)


def _define_allocate(module: Module) -> None:
    signature = PTR, [PTR, I64, I64, PTR, I64]
    with module.function("autopar_allocate", *signature, exported=True, attributes="optsize") as f:
        task, requested, zeroed, roots, root_count = f.arguments
        size = f.intrinsic("umax", requested, SMALLEST_BYTES)
        misfits = f.variable(I64, 0)
        with _each_dead_buffer(f, task, roots, root_count) as buffer:
            with f.when(_fits(buffer, size)):
                LENGTH(buffer).set(0)
                abi.PLACE(buffer).set(0)
                _clear_if(f, zeroed.ne(0), buffer, requested)
                f.ret(buffer)
            misfits.set(misfits.get() + DATA(buffer).get().ne(0).convert("zext", I64))
        is_crowded = misfits.get() >= MOST_DEAD_BUFFERS
        f.ret(f.call("replenish", PTR, task, size, zeroed.ne(0), roots, root_count, is_crowded))


def _define_grow(module: Module) -> None:
    with module.function("autopar_grow", I32, [PTR, I64], exported=True) as f:
        buffer, requested = f.arguments
        size, capacity = f.intrinsic("umax", requested, SMALLEST_BYTES), CAPACITY(buffer).get()
        with f.when(capacity.compare("uge", requested) & DATA(buffer).get().ne(0)):
            f.ret(abi.OK)
        doubled = f.intrinsic("umax", size, capacity * 2)
        with f.when(size.compare("uge", LARGE_BYTES)):
            spare = f.reserve(f"[{abi.BUFFER_BYTES} x i8]")
            DATA(spare).set(0)
            f.call("take_from_cache", VOID, spare, doubled, f.constant(I1, 1))
            with f.when(DATA(spare).get().ne(0)):
                f.call("memcpy", PTR, DATA(spare).get(), DATA(buffer).get(), capacity)
                f.call("autopar_discard", VOID, buffer)
                DATA(buffer).set(DATA(spare).get())
                CAPACITY(buffer).set(CAPACITY(spare).get())
                f.ret(abi.OK)
        has_grown = f.call("obtain", I1, buffer, doubled, f.constant(I1, 0))
        f.ret(has_grown.select(f.constant(I32, abi.OK), abi.NO_MEMORY))


def _define_free_arena(module: Module) -> None:
    with module.function("free_arena", VOID, [PTR], attributes=GLUE) as f:
        (task,) = f.arguments
        with _each_buffer(f, task) as buffer:
            f.call("autopar_discard", VOID, buffer)
            f.call("free", VOID, buffer)
        ARENA(task).set(0)
