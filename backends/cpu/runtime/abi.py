"""The ABI between kernels and the native runtime: status codes, flags and record layouts.

The runtime exports:

    void autopar_begin(ptr task, i64 threads, ptr control)
    i32  autopar_poll(ptr task)
    void autopar_resume(ptr task)
    void autopar_end(ptr task)
    i32  autopar_launch(ptr task, ptr body, ptr env, i64 chunks, i64 flags, i64 threaded_bit,
                        ptr stop)
    i32  autopar_wait(ptr task, ptr counter, i64 value)
    ptr  autopar_allocate(ptr task, i64 bytes, i64 zeroed, ptr roots, i64 root_count)
    i32  autopar_grow(ptr buffer, i64 bytes)
    void autopar_discard(ptr buffer)
    ptr  autopar_stack_floor()
    void autopar_lap(ptr stopwatch, ptr nest)
    i32  autopar_journal(ptr task, ptr address, i64 size)
    i32  autopar_warn(ptr task, i64 place)
    i32  autopar_has_fp_flags(ptr results)
    i64  autopar_call_loop(ptr loop, ptr operands, ptr lengths, ptr steps)
    ptr  autopar_result(i64 code, ptr words, i64 word_count, ptr escapes, i64 escape_count)

A launch runs `i32 body(ptr task, ptr env, i64 chunk)` once for each chunk.
"""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.llvm.builder import I1, I64, PTR, WORD, Field, Operand, SsaValue

# Statuses, each an i32.
OK = 0
FAILED = 1  # the task's failure record is filled
HIT = 2  # a search found something
INTERRUPTED = 3  # a signal handler raised, and its exception is pending
CANCELLED = 4
ABANDONED = 5  # an earlier chunk stopped, so this one's result is not needed
NO_MEMORY = 6

# What Python calls, and the codes that it returns when it reaches no outcome.
ENTRY_NAME = "region"
OUT_OF_MEMORY, WAS_CANCELLED, FP_FLAGS_RAISED = -1, -2, -3
FIRST_FAILURE = -4  # later ones count down

# Flags of a launch.
SERIAL = 1  # run every chunk on this thread, in order
IN_ORDER = 2  # hand chunks out in increasing order
REPEATED = 4  # one of many from a loop of the root task, which may do better on one thread
MOST_THREADS_SHIFT = 8  # above the flags: the most threads for this launch, or zero for all


@dataclass(frozen=True)
class Atomic:
    """An i64 member of a record that threads share. LLVM calls relaxed order `monotonic`."""

    offset: int

    def load(self, record: SsaValue, order: str = "monotonic") -> SsaValue:
        return record.function.emit(
            I64, f"load atomic i64, {record + self.offset} {order}, align 8"
        )

    def store(self, record: SsaValue, value: Operand, order: str = "monotonic") -> None:
        stored = record.function.coerce(value, I64)
        record.function.do(f"store atomic {stored}, {record + self.offset} {order}, align 8")

    def update(
        self, record: SsaValue, operation: str, operand: Operand, order: str = "monotonic"
    ) -> SsaValue:
        """Applies an `atomicrmw` operation and returns the old value."""
        operands = f"{record + self.offset}, {record.function.coerce(operand, I64)}"
        return record.function.emit(I64, f"atomicrmw {operation} {operands} {order}")

    def replace(self, record: SsaValue, old: int, new: int) -> SsaValue:
        """Whether the member held `old` and now holds `new`. Acquires in either case."""
        text = f"cmpxchg {record + self.offset}, i64 {old}, i64 {new} acquire acquire"
        outcome = record.function.emit("{ i64, i1 }", text)
        return record.function.emit(I1, f"extractvalue {outcome}, 1")


# A Task is one thread's view of one call of a region. The kernel reserves the root task.
TASK_BYTES = 384
BUDGET = Field(0, I64)  # the kernel subtracts its work and polls when this is negative
FULL_BUDGET = 100_000  # simple loop iterations: 20 to 100 microseconds
FAILURE_SITE = Field(8, I64)
FAILURE_WORDS = 16
FAILURE_WORD_COUNT = 12
FAILED_ITERATION = 1  # the word in which a replay may tell the index of the region's first loop
FAILURE_BYTES = WORD * (1 + FAILURE_WORD_COUNT)  # the site and the words
THREADED = Field(112, I64)  # in the root task: the threaded bits of launches that used workers

# The rest of a Task is the runtime's own.
ROOT = Field(120, PTR)
LAUNCH = Field(128, PTR)  # null in the root task
CHUNK = Field(136, I64)
ON_CALLER = Field(144, I64)  # whether the task runs on the thread that called the kernel
ARENA = Field(152, PTR)  # the first of a list of buffers
# Only the root task has these. Workers read them, so they lie a cache line from busier memory.
THREADS = Field(256, I64)
CONTROL = Field(264, PTR)
WAS_INTERRUPTED = Atomic(272)
THREAD_STATE = Field(280, PTR)  # null while the caller holds the GIL
NEXT_SIGNAL_CHECK = Field(288, I64)
NEVER = (1 << 63) - 1
THROTTLE = 160  # six words that only the caller's thread uses, while no chunk runs

# A Control is an int64 array through which the host steers one call. With one, the kernel runs no
# signal handler unless it is told to. The runtime by itself reads only the deadline.
DEADLINE = Atomic(0)  # zero, or the time by CLOCK at which the call is cancelled
RUNS_HANDLERS = Field(8, I64)
JOURNAL = Field(16, PTR)  # see `undo_log`
CONTROL_WORDS = 3  # and then a byte for each failure and kind of warning
WARNING_KINDS = 4
STOP_AT_WARNING, PASS_WARNING, PASSED_WARNING = range(3)
# CLOCK_MONOTONIC_COARSE and CLOCK_MONOTONIC_RAW_APPROX: some milliseconds off, but quick to read.
CLOCK = {"linux": 6, "darwin": 5}.get(sys.platform, time.CLOCK_MONOTONIC)


def is_cancelled(control: np.ndarray[Any, Any] | None) -> bool:
    """Whether a control record's deadline has passed, for kernel code that waits in Python."""
    return control is not None and 0 < control[0] <= time.clock_gettime_ns(CLOCK)


# The head of a Launch, which polls read; the pool lays out the rest.
LOWEST_STOP = Atomic(0)  # chunks above this one need not run
OUTER_LAUNCH = Field(8, PTR)
OUTER_CHUNK = Field(16, I64)

# A Buffer describes memory from malloc. Whoever takes that over leaves null and no capacity.
BUFFER_BYTES = 40
DATA = Field(0, PTR)
CAPACITY = Field(8, I64)
LENGTH = Field(16, I64)  # the kernel's own; zero on allocation
NEXT_BUFFER = Field(24, PTR)
PLACE = Field(32, I64)  # whether a GPU has its contents; zero on allocation, for no
