"""Undo log for rollback: a journal of single stores, and a parallel copy for snapshots.

A journal holds the address and the old bytes of each element that a kernel overwrites. Its entries
are numbered by one counter, and each is taken after reading and before writing. So for any element
the earliest entry has the original value, even where threads race, and rollback goes backwards.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from autopar.backends.cpu.runtime import abi
from autopar.backends.cpu.runtime.cpython_abi import ARRAY_DATA
from autopar.backends.llvm.builder import (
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

KERNEL_EXPORTS = ("autopar_journal",)
EXPORTS = ("autopar_roll_back", "autopar_copy")

# A journal, in words: the count, the capacity, a cache of the addresses entered, and the entries.
COUNT, CAPACITY, CACHE = 0, 8, 16
_CACHE_BITS = 14
ENTRIES = CACHE + (1 << _CACHE_BITS)
ENTRY_WORDS = 2  # the size above the address, and the old bytes
_SIZE_SHIFT = 56
_COPY_CHUNK_BYTES = 256 << 10
LINE_BYTES = 64  # to which the target of a copy must be aligned
_TARGET, _SOURCE, _BYTES = Field(0, PTR), Field(WORD, PTR), Field(2 * WORD, I64)

roll_back: Callable[[Any, int, int], None]
"""Takes a journal, and restores the elements that lie between two addresses."""
copy: Callable[[Any, Any, int, int], None]
"""Takes two contiguous arrays, the target first, their size in bytes, and a number of threads."""


def define(module: Module) -> None:
    _define_journal(module)
    _define_roll_back(module)
    _define_copy(module)


def install(addresses: Sequence[int]) -> None:
    global roll_back, copy
    thing, number = ctypes.py_object, ctypes.c_int64
    roll_back = ctypes.PYFUNCTYPE(None, thing, number, number)(addresses[0])
    copy = ctypes.PYFUNCTYPE(None, thing, thing, number, number)(addresses[1])


def record(task: SsaValue, address: SsaValue, size: int) -> SsaValue:
    """Journals the old bytes before a store of at most a word. The status tells if it was full."""
    return task.function.call("autopar_journal", I32, task, address, size)


def _define_journal(module: Module) -> None:
    with module.function("autopar_journal", I32, [PTR, PTR, I64], exported=True) as f:
        task, address, size = f.arguments
        control = abi.CONTROL(abi.ROOT(task).get()).get()
        with f.when(control.eq(0), rare=True):
            f.ret(abi.OK)
        journal = abi.JOURNAL(control).get()
        key = address.convert("ptrtoint", I64) | (size << _SIZE_SHIFT)
        place = (key * 0x9E37_79B9_7F4A_7C15).binary("lshr", 64 - _CACHE_BITS)
        cached = journal + (place + CACHE) * WORD
        with f.when(abi.Atomic(0).load(cached, "acquire").eq(key)):
            f.ret(abi.OK)
        old = f.variable(I64, 0)
        _move(f, old.address, address, size)
        number = abi.Atomic(COUNT * WORD).update(journal, "add", 1, "acq_rel")
        with f.when(number >= (journal + CAPACITY * WORD).load(I64), rare=True):
            f.ret(abi.NO_MEMORY)
        entry = journal + (number * ENTRY_WORDS + ENTRIES) * WORD
        entry.store(key)
        (entry + WORD).store(old.get())
        abi.Atomic(0).store(cached, key, "release")
        f.ret(abi.OK)


def _move(f: Function, target: SsaValue, source: SsaValue, size: SsaValue) -> None:
    for known in (8, 4, 2, 1):
        with f.when(size.eq(known)):
            target.store(source.load(f"i{8 * known}", ", align 1"), ", align 1")


def _define_roll_back(module: Module) -> None:
    """Undoes a journal's stores within one address range.

    The range excludes a kernel's private copies of an input, whose memory has been freed.
    """
    with module.function(EXPORTS[0], VOID, [PTR, I64, I64], exported=True) as f:
        journal, first, end = ARRAY_DATA(f.arguments[0]).get(), *f.arguments[1:]
        count = f.intrinsic("smin", *((journal + k * WORD).load(I64) for k in (COUNT, CAPACITY)))
        with f.count(0, count) as k:
            entry = journal + ((count - 1 - k) * ENTRY_WORDS + ENTRIES) * WORD
            key = entry.load(I64)
            address = key & ((1 << _SIZE_SHIFT) - 1)
            with f.when((address >= first) & (address < end)):
                size = key.binary("lshr", _SIZE_SHIFT)
                _move(f, address.convert("inttoptr", PTR), entry + WORD, size)


def _define_copy(module: Module) -> None:
    with module.function("copy_chunk", I32, [PTR, PTR, I64]) as f:
        _, job, chunk = f.arguments
        start = chunk * _COPY_CHUNK_BYTES
        size = f.intrinsic("smin", _BYTES(job).get() - start, _COPY_CHUNK_BYTES)
        target, source = _TARGET(job).get() + start, _SOURCE(job).get() + start
        # A snapshot is hardly ever read, so it should neither be fetched nor fill the cache.
        streaming = f", align {LINE_BYTES}, !nontemporal {module.metadata('i32 1')}"
        with f.count(0, size / LINE_BYTES) as line:
            bytes_in_line = (source + line * LINE_BYTES).load("<8 x i64>", ", align 1")
            (target + line * LINE_BYTES).store(bytes_in_line, streaming)
        done = size & -LINE_BYTES
        f.call("memcpy", PTR, target + done, source + done, size - done)
        f.do("fence seq_cst")
        f.ret(abi.OK)
    with module.function(EXPORTS[1], VOID, [PTR, PTR, I64, I64], exported=True) as f:
        target, source, size, threads = f.arguments
        task, job = f.reserve(f"[{abi.TASK_BYTES} x i8]"), f.reserve("[3 x i64]")
        _TARGET(job).set(ARRAY_DATA(target).get())
        _SOURCE(job).set(ARRAY_DATA(source).get())
        _BYTES(job).set(size)
        f.call("autopar_begin", VOID, task, threads, f.constant(PTR, 0))
        abi.NEXT_SIGNAL_CHECK(task).set(abi.NEVER)
        chunks, stopped_at = (size + (_COPY_CHUNK_BYTES - 1)) / _COPY_CHUNK_BYTES, f.reserve(I64)
        f.call("autopar_launch", I32, task, f.symbol("copy_chunk"), job, chunks, 0, 0, stopped_at)
        f.call("autopar_resume", VOID, task)
        f.call("autopar_end", VOID, task)
