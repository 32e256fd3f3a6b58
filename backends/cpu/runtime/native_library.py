"""The runtime library's core: task lifetime, polling, GIL release, spin-waits and float state."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
import time

from autopar.analysis.common.fp_errors import FpError
from autopar.analysis.common.lock import compiler_lock
from autopar.backends.cpu.runtime import (
    abi,
    arena,
    cpython_abi,
    graph_readers,
    list_readers,
    signals,
    stack,
    state,
    thread_pool,
    thread_throttle,
    undo_log,
)
from autopar.backends.llvm import jit
from autopar.backends.llvm.builder import (
    AS_WRITTEN,
    GLUE,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Function,
    Module,
    Slot,
    SsaValue,
)

EXPORTS = (
    *("autopar_begin", "autopar_poll", "autopar_resume", "autopar_end"),
    *("autopar_launch", "autopar_wait", "autopar_allocate", "autopar_grow"),
    *("autopar_discard", "autopar_lap", "autopar_result", "autopar_stack_floor"),
    *("autopar_warn", "autopar_has_fp_flags", "autopar_call_loop", *undo_log.KERNEL_EXPORTS),
)

_SIGNAL_CHECK_NANOSECONDS = 50_000_000
# A wait spins, then yields the core, then naps for a small part of the time it has taken so far.
_UNTIMED_SPINS = 64
_YIELD_AFTER_NANOSECONDS = 20_000
_NAP_AFTER_NANOSECONDS = 2_000_000
_LONGEST_NAP_MICROSECONDS = 1000

_IS_X86 = platform.machine() in ("x86_64", "amd64")
_IS_ARM = platform.machine() in ("arm64", "aarch64")
# Invalid operation, division by zero and overflow, in the word that `float_state` gives.
FP_FLAGS = 0b1101 if _IS_X86 else 0b111 if _IS_ARM else 0
_FLAG_OF = {
    FpError.invalid: 1,
    FpError.divide: 4 if _IS_X86 else 2,
    FpError.over: 8 if _IS_X86 else 4,
}

_installed = False


def runtime_ir() -> str:
    module = Module()
    module.define_global("main_thread", "internal global i64 0")
    _define_now(module)
    _define_back_off(module)
    _define_float_state(module)
    _define_begin_and_end(module)
    _define_gil_handover(module)
    _define_check_signals(module)
    _define_poll(module)
    _define_wait(module)
    _define_warnings(module)
    _define_call_loop(module)
    _define_reset(module)
    _define_lap(module)
    arena.define(module)
    thread_throttle.define(module)
    cpython_abi.define(module)
    list_readers.define(module)
    graph_readers.define(module)
    thread_pool.define(module)
    signals.define(module)
    stack.define(module)
    undo_log.define(module)
    return f"{AS_WRITTEN}\n{module.text()}"


def install(object_code: bytes) -> None:
    """Loads the compiled `runtime_ir()` for later kernels to link with, unless that is done."""
    global _installed
    with compiler_lock:
        if _installed:
            return
        jit.provide(cpython_abi.numpy_symbols())
        parts = (list_readers, graph_readers, signals, undo_log)
        names = ["autopar_reset", *EXPORTS, *(name for part in parts for name in part.EXPORTS)]
        addresses = dict(zip(names, jit.load(object_code, *names), strict=True))
        for part in parts:
            part.install([addresses[name] for name in part.EXPORTS])
        reset = ctypes.PYFUNCTYPE(None, ctypes.c_uint64)(addresses["autopar_reset"])
        reset(threading.main_thread().ident)
        os.register_at_fork(after_in_child=lambda: reset(threading.get_ident()))
        jit.provide({name: addresses[name] for name in EXPORTS})
        _installed = True


def installed() -> bool:
    return _installed


def _now(f: Function, clock: int) -> SsaValue:
    return f.call("now", I64, f.constant(I32, clock))


def _main_thread(f: Function) -> Slot:
    return Slot(f.symbol("main_thread"), I64)


def _define_now(module: Module) -> None:
    with module.function("now", I64, [I32], attributes="noinline") as f:
        timespec = f.reserve("[2 x i64]")
        f.call("clock_gettime", I32, f.arguments[0], timespec)
        f.ret(timespec.load(I64) * 1_000_000_000 + (timespec + 8).load(I64))


def _define_back_off(module: Module) -> None:
    """Passes one round of a wait. Returns the nanoseconds waited, or 0 in the first rounds."""
    with module.function("back_off", I64, [I64, PTR], attributes="noinline") as f:
        rounds, start = f.arguments
        if _IS_X86:
            f.call("llvm.x86.sse2.pause", VOID)
        elif _IS_ARM:
            f.call("llvm.aarch64.hint", VOID, f.constant(I32, 1))
        with f.when(rounds < _UNTIMED_SPINS):
            f.ret(0)
        now = _now(f, time.CLOCK_MONOTONIC)
        with f.when(rounds.eq(_UNTIMED_SPINS)):
            start.store(now)
        waited = now - start.load(I64)
        with f.when(waited > _NAP_AFTER_NANOSECONDS):
            microseconds = f.intrinsic("smin", waited >> 16, _LONGEST_NAP_MICROSECONDS)
            f.call("usleep", I32, microseconds.convert("trunc", I32))
            f.ret(waited)
        with f.when(waited > _YIELD_AFTER_NANOSECONDS):
            f.call("sched_yield", I32)
        f.ret(waited)


def _define_float_state(module: Module) -> None:
    """The rounding mode, the treatment of subnormals and the raised flags, as one word."""
    with module.function("float_state", I64, []) as f:
        if _IS_X86:
            register = f.variable(I32)
            f.call("llvm.x86.sse.stmxcsr", VOID, register.address)
            f.ret(register.get().convert("zext", I64))
        elif _IS_ARM:
            control = f.call("llvm.aarch64.get.fpcr", I64)
            f.ret((control << 32) | f.call("llvm.aarch64.get.fpsr", I64))
        else:
            f.ret(0)
    with module.function("set_float_state", VOID, [I64]) as f:
        (bits,) = f.arguments
        if _IS_X86:
            register = f.variable(I32, bits.convert("trunc", I32))
            f.call("llvm.x86.sse.ldmxcsr", VOID, register.address)
        elif _IS_ARM:
            f.call("llvm.aarch64.set.fpcr", VOID, bits.binary("lshr", 32))
            f.call("llvm.aarch64.set.fpsr", VOID, bits & 0xFFFF_FFFF)


def _define_begin_and_end(module: Module) -> None:
    with module.function("autopar_begin", VOID, [PTR, I64, PTR], exported=True) as f:
        task, threads, control = f.arguments
        abi.BUDGET(task).set(abi.FULL_BUDGET)
        abi.ROOT(task).set(task)
        abi.ON_CALLER(task).set(1)
        abi.THREADS(task).set(f.intrinsic("smin", threads, thread_pool.MOST_THREADS))
        abi.CONTROL(task).set(control)
        abi.WAS_INTERRUPTED.store(task, 0)
        for field in (abi.FAILURE_SITE, abi.THREADED, abi.LAUNCH, abi.CHUNK, abi.ARENA):
            field(task).set(0)
        abi.THREAD_STATE(task).set(0)
        abi.NEXT_SIGNAL_CHECK(task).set(0)
        thread_throttle.start(task)
        floats = f.call("float_state", I64)
        with f.when((floats & FP_FLAGS).ne(0)):
            f.call("set_float_state", VOID, floats & ~FP_FLAGS)
    with module.function("autopar_end", VOID, [PTR], exported=True) as f:
        arena.release(f, f.arguments[0])


def _define_gil_handover(module: Module) -> None:
    with module.function("release_gil", VOID, [PTR]) as f:
        saved = abi.THREAD_STATE(f.arguments[0])
        with f.when(saved.get().eq(0), rare=True):
            saved.set(f.call("PyEval_SaveThread", PTR))
    with module.function("autopar_resume", VOID, [PTR], exported=True) as f:
        (task,) = f.arguments
        saved = abi.THREAD_STATE(abi.ROOT(task).get())
        with f.when(abi.ON_CALLER(task).get().ne(0)), f.when(saved.get().ne(0)):
            f.call("PyEval_RestoreThread", VOID, saved.get())
            saved.set(0)


def _define_check_signals(module: Module) -> None:
    with module.function("check_signals", VOID, [PTR], attributes=GLUE) as f:
        (root,) = f.arguments
        # Python runs handlers only on its main thread. Any other would queue for the GIL in vain
        # and, at exit, be ended while workers still use its stack.
        is_main = f.call("pthread_self", I64).eq(_main_thread(f).get())
        with f.when(is_main & abi.NEXT_SIGNAL_CHECK(root).get().ne(0)):
            f.call("autopar_resume", VOID, root)
            floats = f.call("float_state", I64)  # a handler that uses NumPy would clear the flags
            with f.when(f.call("PyErr_CheckSignals", I32).ne(0)):
                abi.WAS_INTERRUPTED.store(root, 1)
            f.call("set_float_state", VOID, floats)
        abi.NEXT_SIGNAL_CHECK(root).set(_now(f, abi.CLOCK) + _SIGNAL_CHECK_NANOSECONDS)


def _define_poll(module: Module) -> None:
    with module.function("autopar_poll", I32, [PTR], exported=True, attributes="noinline") as f:
        (task,) = f.arguments
        root = abi.ROOT(task).get()
        abi.BUDGET(task).set(abi.FULL_BUDGET)
        with f.when(abi.ON_CALLER(task).get().ne(0) & abi.WAS_INTERRUPTED.load(root).eq(0)):
            with f.when(_now(f, abi.CLOCK) >= abi.NEXT_SIGNAL_CHECK(root).get(), rare=True):
                f.call("check_signals", VOID, root)
            f.call("release_gil", VOID, root)
        # Read first: whoever sees the stop that an interrupt or a cancellation caused then sees
        # its cause too.
        is_abandoned = _follows_a_stop(f, task)
        with f.when(abi.WAS_INTERRUPTED.load(root).ne(0), rare=True):
            f.ret(abi.INTERRUPTED)
        control = abi.CONTROL(root).get()
        with f.when(control.ne(0)):
            deadline = abi.DEADLINE.load(control)
            with f.when(deadline.ne(0)), f.when(_now(f, abi.CLOCK) >= deadline, rare=True):
                f.ret(abi.CANCELLED)
        f.ret(is_abandoned.select(f.constant(I32, abi.ABANDONED), abi.OK))


def _follows_a_stop(f: Function, task: SsaValue) -> SsaValue:
    """Whether a lower chunk has stopped, in the task's launch or in one around it."""
    launch = f.variable(PTR, abi.LAUNCH(task).get())
    chunk = f.variable(I64, abi.CHUNK(task).get())
    with f.forever() as end:
        f.jump_if(launch.get().eq(0), end)
        f.jump_if(abi.LOWEST_STOP.load(launch.get(), "acquire") < chunk.get(), end, rare=True)
        chunk.set(abi.OUTER_CHUNK(launch.get()).get())
        launch.set(abi.OUTER_LAUNCH(launch.get()).get())
    return launch.get().ne(0)


def _define_wait(module: Module) -> None:
    with module.function(
        "autopar_wait", I32, [PTR, PTR, I64], exported=True, attributes="optsize"
    ) as f:
        task, counter, value = f.arguments
        with thread_pool.waiting(f) as (reached, waited):
            f.jump_if(abi.Atomic(0).load(counter, "acquire") >= value, reached)
            with f.when(waited > 0):
                status = f.call("autopar_poll", I32, task)
                with f.when(status.ne(abi.OK)):
                    f.ret(status)
        f.ret(abi.OK)


def _define_lap(module: Module) -> None:
    """Charges the time since the last lap to the nest that ran, and starts on another, if any."""
    with module.function("autopar_lap", VOID, [PTR, PTR], exported=True) as f:
        stopwatch, following = f.arguments
        running, since = Slot(stopwatch, PTR), Slot(stopwatch + WORD, I64)
        now = _now(f, time.CLOCK_MONOTONIC)
        with f.when(running.get().ne(0)):
            calls, spent = state.NEST_CALLS(running.get()), state.NEST_NANOSECONDS(running.get())
            calls.set(calls.get() + 1)
            spent.set(spent.get() + now - since.get())
        running.set(following)
        since.set(now)


def _define_warnings(module: Module) -> None:
    # Its argument makes a kernel finish computing what lies there before it calls.
    with module.function("autopar_has_fp_flags", I32, [PTR], exported=True) as f:
        f.ret((f.call("float_state", I64) & FP_FLAGS).convert("trunc", I32))
    with module.function("autopar_warn", I32, [PTR, I64], exported=True) as f:
        task, place = f.arguments
        control = abi.CONTROL(abi.ROOT(task).get()).get()
        with f.when(control.eq(0)):
            f.ret(abi.FAILED)
        byte = Slot(control + (place + abi.CONTROL_WORDS * WORD), I8)
        with f.when(byte.get().eq(abi.PASS_WARNING)):
            byte.set(abi.PASSED_WARNING)
        f.ret(byte.get().eq(abi.STOP_AT_WARNING).select(f.constant(I32, abi.FAILED), abi.OK))


def _define_call_loop(module: Module) -> None:
    """Runs a ufunc's inner loop. Returns a bit for each `FpError`, and keeps the kernel's flags.

    The C library's functions also see the x87 flags, which is where NumPy notes some overflows.
    """
    with module.function("autopar_call_loop", I64, [PTR] * 4, exported=True) as f:
        record, *operands = f.arguments
        watched, own = f.constant(I32, FP_FLAGS), f.call("float_state", I64) & FP_FLAGS

        def take_flags() -> SsaValue:
            raised = f.call("fetestexcept", I32, watched)
            with f.when(raised.ne(0), rare=True):
                f.call("feclearexcept", I32, watched)
            return raised.convert("zext", I64)

        take_flags()
        f.call(record.load(PTR), VOID, *operands, (record + WORD).load(PTR))
        raised = take_flags()
        with f.when((raised | own).eq(0)):
            f.ret(0)
        f.call("set_float_state", VOID, f.call("float_state", I64) | own)
        errors = f.constant(I64, 0)
        for error, flag in _FLAG_OF.items():
            errors |= (raised & flag).ne(0).convert("zext", I64) << int(error)
        f.ret(errors)


def _define_reset(module: Module) -> None:
    """Prepares a process, new or just forked, given the identity of Python's main thread."""
    with module.function("autopar_reset", VOID, [I64], exported=True) as f:
        _main_thread(f).set(f.arguments[0])
        stack.prepare(f)
        thread_pool.recover_from_fork(f)
        arena.recover_from_fork(f)
        signals.recover_from_fork(f)
