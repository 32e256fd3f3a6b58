"""The transaction: one call of a kernel, from deferring signals to commit or rollback."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis.common.lock import ProcessLock
from autopar.analysis.host import commits
from autopar.analysis.source.regions import DEFERRAL
from autopar.backends.cpu.runtime import abi, signals
from autopar.backends.llvm.builder import WORD
from autopar.jit.transactions.undo import Journal, UndoLog

if TYPE_CHECKING:
    from autopar.analysis.host.rng_state import Lease

_commit_lock = ProcessLock()  # makes validation and write-back one step for other kernels
# A signal may arrive on another thread as its deferral ends, and then still writes the deadline.
_last_signalled_control: object = None


class Transaction:
    """Inside `with`, call `run` and then `commit`. Leaving without a commit rolls back."""

    def __init__(
        self,
        inputs: Sequence[Any],
        control: np.ndarray[Any, Any],
        undo: UndoLog | None,
        lease: Lease | None,
        *,
        is_abortable: bool,
        is_contended: bool,
        deferred_signals: int,
    ) -> None:
        self.inputs, self.control, self.undo = inputs, control, undo
        self.is_abortable, self.is_contended = is_abortable, is_contended
        self.nanoseconds = self.overhead = 0  # in the kernel, and in saving and committing
        self.was_signalled = False
        self.survives_memory_errors = True  # all that comes before an allocation can be undone
        self._lease, self._signals = lease, deferred_signals
        self._token: object = None
        self._is_open = False
        # While they are deferred, only a simulated signal is found, and that mostly raises.
        control[abi.RUNS_HANDLERS.offset // WORD] = is_abortable
        if isinstance(undo, Journal):
            control[abi.JOURNAL.offset // WORD] = undo.words.ctypes.data

    def __enter__(self) -> Transaction:
        began = time.perf_counter_ns()
        try:
            if self._lease:
                self._lease.open()
            if self.undo:
                self.undo.open()
        except BaseException:
            self.__exit__()
            raise
        self._is_open, self.overhead = True, time.perf_counter_ns() - began
        return self

    def __exit__(self, *error: object) -> None:
        try:
            if self.undo and self._is_open:
                self.undo.roll_back()
        finally:
            if self.undo:
                self.undo.close()
            if self._lease:
                self._lease.close()
            self._token = None

    def defer_signals(self, bits: int = 0) -> None:
        global _last_signalled_control
        if bits := bits or self._signals:
            _last_signalled_control = self.control
            self._token = signals.defer(bits, self.control if self.is_abortable else None)

    def run(self, kernel: Callable[..., Any], time_limit: float) -> Any:
        """Calls the kernel. Signals and `time_limit` (ns, or 0) stop only an abortable one."""
        deadline = 0
        if time_limit and self.is_abortable and not self.control[0]:
            deadline = self.control[0] = time.clock_gettime_ns(abi.CLOCK) + int(time_limit)
        self.defer_signals()
        began = time.perf_counter_ns()
        result = kernel(self.control, *self.inputs)
        self.nanoseconds = time.perf_counter_ns() - began
        self.was_signalled = self.control[0] != deadline
        return result

    def commit(
        self, is_valid: Callable[[], bool], write_back: Callable[[], dict[Any, Any]]
    ) -> dict[Any, Any] | None:
        """Validates and writes back. Returns None, with nothing written, on a conflict."""
        began = time.perf_counter_ns()
        try:
            with _commit_lock(), commits.guarded(is_valid) if self.is_contended else nullcontext():
                if self._lease:
                    self._lease.hand_back(validates=self.is_contended)
                self._is_open = False
                outcome = write_back()
        except commits.CommitConflict:
            self._is_open = True
            return None
        outcome[DEFERRAL] = self._token
        self.overhead += time.perf_counter_ns() - began
        return outcome
