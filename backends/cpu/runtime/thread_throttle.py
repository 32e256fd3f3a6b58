"""Adaptive thread throttling: finds out on line if short launches are faster on one thread.

Threads can lose when each launch moves the data between the cores' caches, or when the machine is
busy. No estimate foresees that, so now and then a few launches are tried the other way. The chunks
are the same either way, and so is the result.
"""

from __future__ import annotations

import time

from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import (
    F64,
    I1,
    I32,
    I64,
    PTR,
    WORD,
    Field,
    Function,
    Module,
    SsaValue,
)

# Time passes in windows, and those in cycles. Early in a cycle, one window is measured with
# threads, one lets the caches settle, and one is measured alone. The faster way has the rest.
_WINDOW_NANOSECONDS, _LAUNCHES_BETWEEN_LOOKS = 100_000, 8
_WITH_THREADS, _ALONE, _CYCLE = 2, 4, 64
_LONG_LAUNCH_NANOSECONDS = 40_000  # beyond doubt better with threads
_CLEAR_GAIN = 1.05

_LAUNCHES, _CHUNKS, _SINCE, _WINDOW, _IS_ALONE = (
    Field(abi.THROTTLE + k * WORD, I64) for k in range(5)
)
_RATE_WITH_THREADS = Field(abi.THROTTLE + 5 * WORD, F64)


def start(root: SsaValue) -> None:
    for field in (_LAUNCHES, _CHUNKS, _SINCE, _WINDOW, _IS_ALONE):
        field(root).set(0)


def wants_threads(f: Function, root: SsaValue, chunks: SsaValue) -> SsaValue:
    return f.call("throttle", I1, root, chunks)


def define(module: Module) -> None:
    with module.function("throttle", I1, [PTR, I64], attributes="optsize") as f:
        root, chunks = f.arguments
        launches, is_alone = _LAUNCHES(root).get(), _IS_ALONE(root)
        with f.when((launches & (_LAUNCHES_BETWEEN_LOOKS - 1)).eq(0) & launches.ne(0)):
            now = f.call("now", I64, f.constant(I32, time.CLOCK_MONOTONIC))
            elapsed = now - _SINCE(root).get()
            with f.when(elapsed >= _WINDOW_NANOSECONDS):
                _end_window(f, root, elapsed)
                _SINCE(root).set(now)
        _LAUNCHES(root).set(_LAUNCHES(root).get() + 1)
        _CHUNKS(root).set(_CHUNKS(root).get() + chunks)
        f.ret(is_alone.get().eq(0))


def _end_window(f: Function, root: SsaValue, elapsed: SsaValue) -> None:
    window, is_alone = _WINDOW(root).get(), _IS_ALONE(root)
    rate = _CHUNKS(root).get().convert("sitofp", F64) / elapsed.convert("sitofp", F64)
    following = (window + 1) & (_CYCLE - 1)
    with f.when(window.eq(_WITH_THREADS)):
        _RATE_WITH_THREADS(root).set(rate)
        is_short = elapsed < _LAUNCHES(root).get() * _LONG_LAUNCH_NANOSECONDS
        is_alone.set(is_short.convert("zext", I64))
    with f.when(window.eq(_ALONE)):
        has_won = is_alone.get().ne(0) & (rate > _RATE_WITH_THREADS(root).get() * _CLEAR_GAIN)
        is_alone.set(has_won.convert("zext", I64))
    # Launches may grow long at any time, and many threads then win by far.
    with f.when(
        following.eq(0) | (elapsed > _LAUNCHES(root).get() * (4 * _LONG_LAUNCH_NANOSECONDS))
    ):
        is_alone.set(0)
    _WINDOW(root).set(following)
    _LAUNCHES(root).set(0)
    _CHUNKS(root).set(0)
